// Preloaded into the program. Redirects the ServiceAccount directory, so that a test needs no root, and
// shortens 60 s intervals to 200 ms.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";

const DEFAULT_DIRECTORY = "/var/run/secrets/kubernetes.io/serviceaccount";
const { SERVICE_ACCOUNT_DIRECTORY } = process.env;

for (const name of SERVICE_ACCOUNT_DIRECTORY ? ["accessSync", "readFileSync"] : []) {
  const original = fs[name];
  fs[name] = (path, ...rest) =>
    original(
      typeof path === "string" ? path.replace(DEFAULT_DIRECTORY, SERVICE_ACCOUNT_DIRECTORY) : path,
      ...rest,
    );
}
syncBuiltinESMExports();

if (process.env.SHORT_MINUTES) {
  const { setInterval } = globalThis;
  globalThis.setInterval = (callback, ms) => setInterval(callback, ms === 60_000 ? 200 : ms);
}
