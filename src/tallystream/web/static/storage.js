// A browser may deny storage to a page inside another site's frame. Memory then stands in.

function open(name) {
  try {
    return window[name];
  } catch {
    const held = new Map();
    return {
      getItem: (key) => held.get(key) ?? null,
      setItem: (key, value) => held.set(key, value),
      removeItem: (key) => held.delete(key),
    };
  }
}

export const tabStorage = open("sessionStorage");
export const lastingStorage = open("localStorage");
