"""Plain data for each view. labextension/src/protocol.ts describes and checks every shape."""
