// Reports how each network call of a command agent's Node ends, as noslip_calls.py does.
"use strict";
const { subscribe } = require("diagnostics_channel");
const { errorMonitor } = require("events");
const net = require("net");

const [OPENED, SUCCEEDED, REQUEST] = ["?", "", "request"];
const OUTAGE_STATUSES = [401, 402, 403, 407, 408, 429];

const ofStatus = (status) =>
  status >= 500 || OUTAGE_STATUSES.includes(status) ? `HTTP ${status}` : SUCCEEDED;
const ofError = (error) => (typeof error?.code === "string" && error.code) || error?.name || "error";

function addressOf(origin) {
  const url = URL.canParse?.(origin) === false ? {} : new URL(origin);
  return `${url.hostname}:${url.port || (url.protocol === "https:" ? 443 : 80)}`;
}

module.exports = (report) => {
  if (!subscribe) return; // before Node 16.17

  // fetch. A request ends with its body, so a stream that stalls or breaks is seen too.
  const statuses = new WeakMap();
  const ended = (request, outcome) => report(REQUEST, addressOf(request.origin), outcome);
  subscribe("undici:request:create", ({ request }) => ended(request, OPENED));
  subscribe("undici:request:headers", ({ request, response }) => {
    statuses.set(request, ofStatus(response.statusCode));
    if (statuses.get(request)) ended(request, statuses.get(request));
  });
  subscribe("undici:request:trailers", ({ request }) => {
    if (!statuses.get(request)) ended(request, SUCCEEDED);
  });
  subscribe("undici:request:error", ({ request, error }) => {
    const cancelled = statuses.has(request) && error?.name === "AbortError"; // it had read enough
    if (!statuses.get(request)) ended(request, cancelled ? SUCCEEDED : ofError(error));
  });

  const addressOfHttp = (request) =>
    addressOf(`${request.protocol}//${request.getHeader("host") ?? request.host}`);
  subscribe("http.client.request.start", ({ request }) => {
    const address = addressOfHttp(request);
    report(REQUEST, address, OPENED);
    request.once(errorMonitor, (error) => report(REQUEST, address, ofError(error)));
  });
  subscribe("http.client.response.finish", ({ request, response }) => {
    const address = addressOfHttp(request);
    report(REQUEST, address, ofStatus(response.statusCode));
    response.once(errorMonitor, (error) => report("body", address, ofError(error)));
  });

  // Databases, gRPC and all else.
  net.Socket.prototype.connect = new Proxy(net.Socket.prototype.connect, {
    apply(real, socket, args) {
      const [first, second] = Array.isArray(args[0]) ? args[0] : args;
      const { host, port } = typeof first === "object" ? first ?? {} : { host: second, port: first };
      if (Number(port)) {
        const address = `${typeof host === "string" ? host : "localhost"}:${port}`;
        const failed = (error) => report("connect", address, ofError(error));
        socket.once(errorMonitor, failed).once("connect", () => {
          socket.off(errorMonitor, failed);
          report("connect", address, SUCCEEDED);
        });
      }
      return Reflect.apply(real, socket, args);
    },
  });
};
