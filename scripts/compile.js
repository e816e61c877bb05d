// Builds a standalone Bun executable: npm run compile -- [--outfile=FILE] [--target=bun-linux-arm64]
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { bundle } from "./bundle.js";

const buildDirectory = mkdtempSync(join(tmpdir(), "slicekeeper-compile-"));
try {
  // Piscina starts its threads from the adjacent worker.js, and Bun embeds only the listed entry points.
  const entries = { cli: "src/cli/main.ts", worker: "node_modules/piscina/dist/worker.js" };
  await bundle(entries, buildDirectory, {
    worker: "planner",
    external: ["@napi-rs/nice"],
    define: { __dirname: "import.meta.dirname" },
  });
  const files = ["cli.js", "worker.js", "planner.js"].map((name) => join(buildDirectory, name));
  const flags = [
    "--compile",
    // The main thread and the workers must share one copy of Piscina.
    "--splitting",
    // A .env or bunfig.toml in the working directory must not configure the controller.
    "--no-compile-autoload-dotenv",
    "--no-compile-autoload-bunfig",
    "--outfile=dist/slicekeeper",
  ];
  execFileSync("bun", ["build", ...files, ...flags, ...process.argv.slice(2)], { stdio: "inherit" });
} finally {
  rmSync(buildDirectory, { recursive: true });
}
