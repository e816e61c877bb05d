// Bun does not build a git dependency, so the "bun" export condition points to the source. A tarball contains
// the smaller bundle, so the condition is removed while packing.
import { readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";

const [MANIFEST, BACKUP] = ["package.json", "package.json.orig"];

if (process.argv[2] === "before") {
  rmSync("dist", { recursive: true, force: true });
  const manifest = JSON.parse(readFileSync(MANIFEST, "utf8"));
  for (const conditions of Object.values(manifest.exports)) delete conditions.bun;
  renameSync(MANIFEST, BACKUP);
  writeFileSync(MANIFEST, JSON.stringify(manifest, undefined, 2));
} else {
  renameSync(BACKUP, MANIFEST);
}
