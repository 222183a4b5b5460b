// Shows the service's OpenAPI document in Swagger UI.

const spec = await (await fetch("openapi.json")).json();

// The service takes each option in the query or in the body. Swagger UI would list both, with the
// query above the file field, so this page offers only the bodies that can hold options.
for (const { post } of Object.values(spec.paths)) {
  if (!post) continue;
  delete post.parameters;
  delete post.requestBody.content["application/octet-stream"];
}

// Swagger UI keeps one value for the body, whatever its type. After a change of type, it would
// show the form's internal state as JSON, so this plugin clears the value.
const clearBodyOnChangeOfType = {
  statePlugins: {
    oas3: {
      wrapActions: {
        setRequestContentType: (setType, { oas3Actions, oas3Selectors }) => (change) => {
          const { pathMethod, value } = change;
          const previous = oas3Selectors.requestContentType(...pathMethod);
          if (previous && previous !== value) {
            oas3Actions.setRetainRequestBodyValueFlag({ pathMethod, value: false });
            oas3Actions.setRequestBodyValue({ pathMethod, value: undefined });
          }
          return setType(change);
        },
      },
    },
  },
};

SwaggerUIBundle({ spec, dom_id: "#docs", deepLinking: true, plugins: [clearBodyOnChangeOfType] });
