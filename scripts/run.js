// Runs a TypeScript file on Node 20, bundled as the program is: node [FLAGS] scripts/run.js FILE [ARGUMENTS]
import { basename, extname, join, relative, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { bundle, root } from "./bundle.js";

const source = resolve(process.argv[2]);
const name = basename(source, extname(source));
const outdir = join(root, "node_modules/.cache/slicekeeper", relative(root, source));
await bundle({ [name]: source }, outdir);

const output = join(outdir, `${name}.js`);
process.argv.splice(1, 2, output);
await import(pathToFileURL(output));
