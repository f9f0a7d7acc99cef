window.SwaggerUIBundle({
  url: "openapi.json",
  domNode: document.querySelector("main"),
  tryItOutEnabled: true,
  // The default sends the document's address to another host.
  validatorUrl: null,
});
