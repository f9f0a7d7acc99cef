// When the focused control is removed, hidden or disabled, the nearest one takes the focus.

const CONTROLS = "a[href], button, select, input, [tabindex]";

const usable = (element) =>
  element.checkVisibility({ visibilityProperty: true }) && !element.disabled;

export function keepFocus(root) {
  /** The focused element, then its ancestors as they were. */
  let path = [];
  addEventListener("focusin", (event) => {
    path = event.composedPath().filter((node) => root.contains(node.nodeType ? node : null));
  });
  addEventListener("pointerdown", () => {
    path = [];
  });
  const restore = () => {
    const [focused, ...ancestors] = path;
    if (!focused || usable(focused)) return;
    if (![focused, document.body].includes(document.activeElement)) return;
    const near = ancestors.flatMap((ancestor) => [...ancestor.querySelectorAll(CONTROLS)]);
    near.find(usable)?.focus({ preventScroll: true });
  };
  const attributeFilter = ["hidden", "disabled", "data-shows"];
  new MutationObserver(restore).observe(root, { subtree: true, childList: true, attributeFilter });
}
