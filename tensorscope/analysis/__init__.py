"""From the model to answers. Nothing here sees a live object."""
