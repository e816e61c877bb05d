import { mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

export const root = fileURLToPath(new URL("..", import.meta.url));

/**
 * Stubs for the imports of client-node's config and auth modules. Only its authenticators are used, and the
 * generated API, fetch, YAML parser and proxy agents would double the memory usage.
 */
const STUBS = {
  "./gen/index.js": "export let createConfiguration, ServerConfiguration;",
  "node-fetch": "export let Headers;",
  "js-yaml": "export default undefined;",
  hpagent: "export let HttpProxyAgent, HttpsProxyAgent;",
  "socks-proxy-agent": "export let SocksProxyAgent;",
  "jsonpath-plus": "export let JSONPath;",
  "openid-client": "export let discovery, refreshTokenGrant;",
};

const stubClientNodePlugin = {
  name: "stub-client-node",
  setup(bundler) {
    bundler.onResolve({ filter: /./, namespace: "file" }, ({ path, importer, resolveDir }) => {
      if (!Object.hasOwn(STUBS, path) || !/client-node.dist.(config|\w+_auth)\.js$/.test(importer)) return;
      return { path, namespace: "stub", pluginData: resolveDir };
    });
    bundler.onLoad({ filter: /./, namespace: "stub" }, ({ path, pluginData }) => ({
      contents: STUBS[path],
      resolveDir: pluginData,
    }));
  },
};

/**
 * Stubs the unused modules of prom-client, which load a tracing API, t-digest, a push client and process
 * metrics.
 */
const stubPromClientPlugin = {
  name: "stub-prom-client",
  setup(bundler) {
    const unused = /^\.\/lib\/(summary|pushgateway|defaultMetrics|metricAggregators|cluster)$/;
    bundler.onResolve({ filter: unused }, ({ path, importer }) =>
      /prom-client.index\.js$/.test(importer) ? { path, namespace: "unused" } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: "unused" }, () => ({ contents: "" }));
  },
};

/**
 * Bundles `entries`, given as `{ outputName: sourcePath }`, and the planner pool's worker into `outdir`.
 * Piscina is external by default, because it starts its threads from one of its own files.
 */
export async function bundle(entries, outdir, { worker = "worker", external = ["piscina"], define } = {}) {
  const { outputFiles } = await build({
    absWorkingDir: root,
    entryPoints: { ...entries, [worker]: "src/planner/pool/worker.ts" },
    outdir,
    bundle: true,
    splitting: true,
    format: "esm",
    platform: "node",
    target: "node20",
    // Minified because V8 keeps the source in memory. Identifiers are kept for stack traces and profiles.
    minifyWhitespace: true,
    minifySyntax: true,
    lineLimit: 200,
    // msgpackr's addon is native, and optional.
    external: [...external, "msgpackr-extract"],
    define: { ...define, BUNDLED_WORKER: `"./${worker}.js"` },
    // Bundled CommonJS packages still require Node's modules.
    banner: {
      js: 'import { createRequire as requireFrom } from "node:module"; const require = requireFrom(import.meta.url);',
    },
    plugins: [stubClientNodePlugin, stubPromClientPlugin],
    logLevel: "warning",
    write: false,
  });
  // Content-hashed chunks are written before the entry points, so that a process started meanwhile finds
  // them.
  const isEntry = ({ path }) => !/-[A-Z0-9]{8}\.js$/.test(path);
  for (const file of outputFiles.toSorted((a, b) => isEntry(a) - isEntry(b))) await writeIfChanged(file);
}

/** Replaces the file at `path` atomically, unless it already contains `text`. */
async function writeIfChanged({ path, text }) {
  if ((await readFile(path, "utf8").catch(() => undefined)) === text) return;
  await mkdir(dirname(path), { recursive: true });
  const temporaryPath = `${path}.${process.pid}`;
  await writeFile(temporaryPath, text, { mode: text.startsWith("#!") ? 0o755 : 0o644 });
  await rename(temporaryPath, path);
}
