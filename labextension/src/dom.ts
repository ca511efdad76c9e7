/** Builds elements. A string always becomes a text node, so no name can turn into markup. */

export type Child = Node | string | false | null | undefined | Child[];

interface Options {
  class?: string;
  style?: Record<string, string>;
  on?: { [Type in keyof HTMLElementEventMap]?: (event: HTMLElementEventMap[Type]) => void };
  /** Any other key is an attribute. */
  [attribute: string]: unknown;
}

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  options: Options | string = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  return furnish(document.createElement(tag), options, children);
}

export function svg<Tag extends keyof SVGElementTagNameMap>(
  tag: Tag,
  options: Options | string = {},
  ...children: Child[]
): SVGElementTagNameMap[Tag] {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), options, children);
}

/** Replaces an element's children. The control that had the focus is found again by `data-key`. */
export function fill(parent: Element, ...children: Child[]): void {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const key = focused?.getAttribute("data-key");
  parent.replaceChildren(...flatten(children));
  if (key) {
    const selector = `[data-key="${CSS.escape(key)}"]`;
    parent.querySelector<HTMLElement>(selector)?.focus({ preventScroll: true });
  }
}

/** The names whose condition holds. */
export function classes(always: string, conditions: Record<string, boolean>): string {
  return [always, ...Object.keys(conditions).filter((name) => conditions[name])].join(" ");
}

function furnish<E extends HTMLElement | SVGElement>(
  element: E,
  options: Options | string,
  children: Child[],
): E {
  const { style, on, ...attributes }: Options =
    typeof options === "string" ? { class: options } : options;
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "string" || typeof value === "number") {
      element.setAttribute(name, String(value));
    } else if (typeof value === "boolean" && name.startsWith("aria-")) {
      element.setAttribute(name, String(value));
    } else if (value === true) {
      element.setAttribute(name, "");
    }
  }
  for (const [name, value] of Object.entries(style ?? {})) {
    element.style.setProperty(name, value);
  }
  for (const [type, listener] of Object.entries(on ?? {})) {
    element.addEventListener(type, listener as EventListener);
  }
  element.append(...flatten(children));
  return element;
}

function flatten(children: Child[]): (Node | string)[] {
  return children.flatMap((child) => (Array.isArray(child) ? flatten(child) : child || []));
}
