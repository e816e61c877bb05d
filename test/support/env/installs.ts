import { cpSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { expect } from "vitest";
import { createTempDirectory, startProcess } from "./processes.ts";

const SOURCES = ["package.json", "package-lock.json", "tsconfig.json", "LICENSE", "src", "scripts"];
const INSTALL_COMMAND = ["npm", "install", "--prefer-offline", "--no-audit", "--no-fund"];
export const PATH = [resolve("node_modules/.bin"), process.env.PATH].join(delimiter);

export function startCommand(directory, command, env = {}) {
  const shellArgs = ["-c", 'cd "$0" && exec "$@"', directory, ...command];
  return startProcess("sh", shellArgs, { PATH, DENO_NO_UPDATE_CHECK: "1", ...env });
}

export async function runCommand(directory, command, env = {}) {
  const { exited, lines } = startCommand(directory, command, env);
  expect((await exited).code, `${command.join(" ")}\n${lines.join("\n")}`).toBe(0);
  return lines.join("\n");
}

/** Copies the sources to a temporary directory, because `npm pack` cleans dist/, which other tests use. */
function copySources() {
  const directory = createTempDirectory();
  for (const path of SOURCES) cpSync(path, join(directory, path), { recursive: true });
  return directory;
}

export const PUBLISHERS = {
  async "npm pack"() {
    const directory = copySources();
    symlinkSync(resolve("node_modules"), join(directory, "node_modules"));
    await runCommand(directory, ["npm", "pack"]);
    return join(
      directory,
      readdirSync(directory).find((name) => name.endsWith(".tgz")),
    );
  },
  async "a git URL"() {
    const directory = copySources();
    // npm installs all devDependencies before it builds, and the build needs only these two.
    const manifest = JSON.parse(readFileSync("package.json", "utf8"));
    const { esbuild, typescript } = manifest.devDependencies;
    const minimalManifest = { ...manifest, devDependencies: { esbuild, typescript } };
    writeFileSync(join(directory, "package.json"), JSON.stringify(minimalManifest));
    const author = "-c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false";
    await runCommand(directory, ["sh", "-c", `git init && git add . && git ${author} commit -m Release`]);
    return `git+${pathToFileURL(directory)}`;
  },
};

async function install(origin) {
  const directory = createTempDirectory();
  writeFileSync(join(directory, "package.json"), "{}");
  await runCommand(directory, [...INSTALL_COMMAND, await PUBLISHERS[origin]()]);
  for (const path of ["test/support/fixtures/consumer", "examples"])
    cpSync(path, directory, { recursive: true });
  return directory;
}

const installs = {};
export function getInstallDirectory(origin) {
  installs[origin] ??= install(origin);
  return installs[origin];
}
