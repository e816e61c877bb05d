import { bundle } from "./bundle.js";

const entries = { cli: "src/cli/main.ts", index: "src/index.ts", testing: "src/testing/index.ts" };

// esbuild has already printed the errors.
await bundle(entries, "dist").catch((error) => {
  if (!error.errors) throw error;
  process.exitCode = 1;
});
