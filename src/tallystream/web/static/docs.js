const spec = await (await fetch("openapi.json")).json();

window.SwaggerUIBundle({
  // Only the browser knows the prefix that a proxy adds.
  spec: { ...spec, servers: [{ url: new URL(".", location).href.slice(0, -1) }] },
  domNode: document.querySelector("main"),
  tryItOutEnabled: true,
  // The default sends the document's address to another host.
  validatorUrl: null,
});
