// Reports the files that a command agent's Node uses, in the format of sitecustomize.py.
"use strict";
const fs = require("fs");
const modules = require("module");
const children = require("child_process");
const { dirname, resolve } = require("path");
const { fileURLToPath } = require("url");

const [READ, WRITE, LIST, CHILD, CALL] = "rwlcn";
const { openSync, writeSync, closeSync, statSync, constants } = fs;
const log = process.env.NOSLIP_FILE_LOG;
const reported = new Set();

function write(record) {
  try {
    const descriptor = openSync(log, constants.O_WRONLY | constants.O_APPEND);
    writeSync(descriptor, `${record}\0`);
    closeSync(descriptor);
  } catch {
    // Its sample is over.
  }
}

require("./calls.cjs")((...call) => write(CALL + call.join("\t")));

function report(kind, file) {
  try {
    if (typeof file === "number") return;
    const isUrl = file instanceof URL || String(file).startsWith("file:");
    const use = kind + (file === "" ? "" : isUrl ? fileURLToPath(file) : resolve(String(file)));
    if (reported.has(use) || use.includes("node_modules")) return;
    reported.add(use);
    write(use);
  } catch {
    // The argument is no path.
  }
}

function before(owner, names, note) {
  for (const name of names.filter((name) => owner[name])) {
    owner[name] = new Proxy(owner[name], {
      apply(real, self, args) {
        note(...args);
        return Reflect.apply(real, self, args);
      },
    });
  }
}

const writes = (flags) =>
  typeof flags === "number" ? flags & constants.O_WRONLY : /^[wa]/.test(flags);

for (const owner of [fs, fs.promises]) {
  const both = (...names) => names.flatMap((name) => [name, `${name}Sync`]);
  before(owner, both("readFile", "exists", "access", "stat"), (file) => report(READ, file));
  before(owner, both("open"), (file, flags) => report(writes(flags) ? WRITE : READ, file));
  before(owner, both("writeFile", "appendFile"), (file) => report(WRITE, file));
  before(owner, both("readdir", "opendir"), (folder) => report(LIST, folder));
}
// A new file changes what `require` finds if it comes earlier in Node's search.
before(modules, ["_resolveFilename"], (request, parent) => {
  if (!/^[./]/.test(request) || !parent?.filename || parent.filename.includes("node_modules")) return;
  const base = resolve(dirname(parent.filename), request);
  const endings = Object.keys(modules._extensions);
  for (const ending of ["", ...endings, "/package.json", ...endings.map((end) => `/index${end}`)]) {
    report(READ, base + ending);
    try {
      if (statSync(base + ending).isFile()) return;
    } catch {
      // It is not there.
    }
  }
});
before(children, ["spawnSync", "execSync", "execFileSync"], () => report(CHILD, ""));
before(children.ChildProcess.prototype, ["spawn"], () => report(CHILD, ""));
modules.syncBuiltinESMExports();

// Older versions read ES modules through fs.promises.
if (modules.registerHooks) {
  modules.registerHooks({
    resolve(specifier, context, next) {
      const found = next(specifier, context);
      if (found.url.startsWith("file:")) report(READ, found.url);
      return found;
    },
  });
}
