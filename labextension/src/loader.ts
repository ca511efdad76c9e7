/** The only code that each widget carries. It fetches the views from the widget that holds them. */
import type { Model, render } from "./widget";

type Views = { render: typeof render };

const page = globalThis as { tensorscopeViews?: Map<string, Promise<Views>> };
const loaded = (page.tensorscopeViews ??= new Map<string, Promise<Views>>());

async function load(model: Model, id: string): Promise<Views> {
  const code = (await model.widget_manager.get_model(id)).get("code");
  const url = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
  try {
    return (await import(url)) as Views;
  } finally {
    URL.revokeObjectURL(url);
  }
}

export default {
  async render(context: { model: Model; el: HTMLElement }): Promise<void> {
    const id = context.model.get("_script").replace("IPY_MODEL_", "");
    const views = loaded.get(id) ?? load(context.model, id);
    loaded.set(id, views);
    views.catch(() => loaded.delete(id));
    (await views).render(context);
  },
};
