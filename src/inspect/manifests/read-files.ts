import { createReadStream } from "node:fs";
import { readdir, readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { RESOURCES } from "../../client/cluster.ts";
import { decodeText } from "../../util/decode.ts";
import { getErrorMessage } from "../../util/logger.ts";
import { compareText } from "../../util/text.ts";
import { KINDS, Snapshot } from "../snapshot.ts";
import { type Document, isTooLarge } from "./documents.ts";
import { parseJsonDocuments } from "./json.ts";
import { ObjectReader } from "./object-reader.ts";
import { YamlReader } from "./yaml.ts";

export const MAX_FILE_MIB = 256;

/** The markers that `kubectl cluster-info dump` prints around each container log. */
const [LOG_START, LOG_END] = ["==== START logs for container ", "==== END logs for container "];

/**
 * Reads kubectl output from files and directories. The path "-" is standard input. `namespace` is the default
 * for objects without one.
 */
export async function readFiles(
  paths: readonly string[],
  namespace = "default",
  snapshot = new Snapshot(),
): Promise<Snapshot> {
  for (const kind of KINDS) snapshot.unavailableKinds.set(kind, `the input has no ${RESOURCES[kind].plural}`);
  const reader = new ObjectReader(snapshot, namespace);
  for (const path of paths) {
    for (const file of await withPathInErrors(path, () => expandPath(path)))
      await withPathInErrors(file, async () => readText(decodeText(await readBytes(file)), reader));
  }
  reader.finish();
  return snapshot;
}

function withPathInErrors<T>(path: string, operation: () => Promise<T>): Promise<T> {
  return operation().catch((error: unknown) => {
    throw new Error(`cannot read ${path === "-" ? "standard input" : path}: ${getErrorMessage(error)}`);
  });
}

async function expandPath(path: string): Promise<string[]> {
  if (path === "-" || !(await stat(path)).isDirectory()) return [path];
  const files = await listManifests(path);
  if (files.length === 0) throw new Error("the directory has no .yaml, .yml or .json file");
  return files;
}

async function listManifests(directory: string): Promise<string[]> {
  const entries = (await readdir(directory, { withFileTypes: true })).filter(
    ({ name }) => !name.startsWith("."),
  );
  const files: string[][] = [];
  for (const entry of entries.sort((a, b) => compareText(a.name, b.name))) {
    const path = join(directory, entry.name);
    if (entry.isDirectory()) files.push(await listManifests(path));
    else if (/^(?!kustomization\.).*\.(ya?ml|json)$/i.test(entry.name)) files.push([path]);
  }
  return files.flat();
}

async function readBytes(file: string): Promise<Buffer> {
  const checkSize = (size: number): void => {
    if (size > MAX_FILE_MIB * 2 ** 20)
      throw new Error(`it is over the limit of ${MAX_FILE_MIB} MiB: save it in parts, and repeat -f`);
  };
  const stats = file === "-" ? undefined : await stat(file);
  if (stats?.isFile()) {
    checkSize(stats.size);
    return readFile(file);
  }
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of stats ? createReadStream(file) : process.stdin) {
    size += chunk.length;
    checkSize(size);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function readText(text: string, reader: ObjectReader): void {
  const yaml = new YamlReader(text);
  let documentCount = 0;
  const readDocuments = (documents: Iterable<Document>): void => {
    for (const document of documents) {
      documentCount++;
      if (document.value !== null && document.value !== undefined)
        reader.read(document, `document ${documentCount}`);
    }
  };
  for (const [start, end] of findNonLogSpans(text)) {
    const initialCount = documentCount;
    try {
      readDocuments(parseJsonDocuments(text, start, end));
    } catch (error) {
      const isOversizedJson =
        isTooLarge(text.slice(start, end)) && /^\s*[{[]/.test(text.slice(start, start + 100));
      if (!(error instanceof SyntaxError) || (isOversizedJson && documentCount === initialCount)) throw error;
      // Reparsing as YAML is safe, because an object replaces an earlier one with the same name.
      documentCount = initialCount;
      readDocuments(yaml.parseDocuments(start, end));
    }
  }
}

/** Yields the spans of `text` outside container logs. */
function* findNonLogSpans(text: string): Generator<[start: number, end: number]> {
  let start = 0;
  for (
    let logStart = text.indexOf(`\n${LOG_START}`);
    logStart >= 0;
    logStart = text.indexOf(`\n${LOG_START}`, start - 1)
  ) {
    yield [start, logStart + 1];
    const logEnd = text.indexOf(LOG_END, logStart);
    start = (logEnd >= 0 && text.indexOf("\n", logEnd) + 1) || text.length + 1;
  }
  yield [Math.min(start, text.length), text.length];
}
