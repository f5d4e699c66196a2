// Reports how each network call of a command agent's Node ends, as noslip_calls.py does.
"use strict";
const { subscribe } = require("diagnostics_channel");
const { errorMonitor } = require("events");
const net = require("net");

const [OPENED, SUCCEEDED, CANCELLED] = ["?", "", "the agent stopped waiting for a reply"];
const OUTAGE_STATUSES = [401, 402, 403, 407, 408, 429];

const ofStatus = (status) =>
  status >= 500 || OUTAGE_STATUSES.includes(status) ? `HTTP ${status}` : SUCCEEDED;

function ofError(error) {
  if (error?.name === "AbortError") return CANCELLED;
  return (typeof error?.code === "string" && error.code) || error?.name || "error";
}

// A hash, since a query may hold a key. A body is known only by its length.
const layerOf = (...parts) =>
  `request ${require("crypto").createHash("sha256").update(parts.join(" ")).digest("hex")}`;

// An error in a subscriber would end the agent.
function addressOf(origin) {
  try {
    const url = new URL(origin);
    return `${url.hostname}:${url.port || (url.protocol === "https:" ? 443 : 80)}`;
  } catch {
    return "a server";
  }
}

module.exports = (report) => {
  if (!subscribe) return; // before Node 16.17

  // fetch. A request ends with its body, so a stream that stalls or breaks is seen too.
  const refused = new WeakSet();
  const ofFetch = ({ method, path, contentLength, origin }, outcome) =>
    report(layerOf(method, path, contentLength), addressOf(origin), outcome);
  subscribe("undici:request:create", ({ request }) => ofFetch(request, OPENED));
  subscribe("undici:request:headers", ({ request, response }) => {
    if (!ofStatus(response.statusCode)) return;
    refused.add(request);
    ofFetch(request, ofStatus(response.statusCode));
  });
  subscribe("undici:request:trailers", ({ request }) => {
    if (!refused.has(request)) ofFetch(request, SUCCEEDED);
  });
  subscribe("undici:request:error", ({ request, error }) => {
    if (!refused.has(request)) ofFetch(request, ofError(error));
  });

  const ofHttp = (request, outcome) =>
    report(
      layerOf(request.method, request.path, request.getHeader("content-length")),
      addressOf(`${request.protocol}//${request.getHeader("host") ?? request.host}`),
      outcome,
    );
  subscribe("http.client.request.start", ({ request }) => {
    ofHttp(request, OPENED);
    request.once(errorMonitor, (error) => ofHttp(request, ofError(error)));
  });
  subscribe("http.client.response.finish", ({ request, response }) => {
    ofHttp(request, ofStatus(response.statusCode));
    response.once(errorMonitor, (error) => ofHttp(request, ofError(error)));
  });

  // Databases, gRPC and all else.
  net.Socket.prototype.connect = new Proxy(net.Socket.prototype.connect, {
    apply(real, socket, args) {
      const [first, second] = Array.isArray(args[0]) ? args[0] : args;
      const { host, port } = typeof first === "object" ? first ?? {} : { host: second, port: first };
      if (Number(port)) {
        const address = `${typeof host === "string" ? host : "localhost"}:${port}`;
        const failed = (error) => report("connect", address, ofError(error));
        socket.once(errorMonitor, failed).once(socket.encrypted ? "secureConnect" : "connect", () => {
          socket.off(errorMonitor, failed);
          report("connect", address, SUCCEEDED);
        });
      }
      return Reflect.apply(real, socket, args);
    },
  });
};
