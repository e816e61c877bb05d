import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { isatty } from "node:tty";
import { bufferFromFileOrString } from "@kubernetes/client-node/dist/config.js";
import { systemClock, waitWithTimeout } from "../../util/clock.ts";
import type { Logger } from "../../util/logger.ts";
import { sanitizeLine } from "../../util/text.ts";
import type { Cluster } from "./kubeconfig-file.ts";

/** A user's `exec` entry. */
export interface ExecConfig {
  readonly apiVersion?: string;
  readonly command: string;
  readonly args?: string[] | null;
  readonly env?: readonly { readonly name: string; readonly value: string }[] | null;
  readonly installHint?: string;
  readonly provideClusterInfo?: boolean;
  readonly interactiveMode?: "Never" | "IfAvailable" | "Always";
}

/** The status of an ExecCredential. */
export interface ExecCredential {
  readonly token?: string;
  readonly clientCertificateData?: string;
  readonly clientKeyData?: string;
  readonly expirationTimestamp?: string;
}

/**
 * Applies only without a terminal. At a terminal, the user may be logging in and can interrupt the plugin.
 */
const TIMEOUT_SECONDS = 30;
const STDERR_DRAIN_MS = 200;

/**
 * Runs an exec credential plugin as kubectl does. client-node's runner hides its prompts and never kills it.
 */
export async function runPlugin(
  exec: ExecConfig,
  cluster: Cluster,
  { logger, signal }: { readonly logger: Logger; readonly signal?: AbortSignal },
): Promise<ExecCredential> {
  const name = `the exec plugin ${exec.command}`;
  const hasTerminal = isatty(0);
  if (exec.interactiveMode === "Always" && !hasTerminal)
    throw new Error(`${name} needs a terminal, since its interactiveMode is Always`);
  const interactive = hasTerminal && exec.interactiveMode !== "Never";
  const env = Object.fromEntries((exec.env ?? []).map(({ name, value }) => [name, value]));
  const plugin = spawn(exec.command, exec.args ?? [], {
    env: { ...process.env, ...env, KUBERNETES_EXEC_INFO: buildExecInfo(exec, cluster, interactive) },
    stdio: [interactive ? "inherit" : "ignore", "pipe", hasTerminal ? "inherit" : "pipe"],
  });

  plugin.on("error", () => {});
  let stderrTail = "";
  if (plugin.stderr) {
    createInterface({ input: plugin.stderr }).on("line", (line) => {
      stderrTail = sanitizeLine(`${stderrTail.slice(-200)} ${line}`);
      logger.warn({ text: sanitizeLine(line) }, "the exec plugin wrote to stderr");
    });
  }
  const killPlugin = (cause: string): void => {
    plugin.kill("SIGKILL");
    plugin.stdout?.destroy(new Error(cause));
    plugin.emit("error", new Error(cause));
  };
  const onAbort = (): void => killPlugin("the client is closing");
  const onTimeout = (): void => killPlugin(`timed out after ${TIMEOUT_SECONDS} s`);
  const timer = hasTerminal ? undefined : setTimeout(onTimeout, TIMEOUT_SECONDS * 1000);
  signal?.addEventListener("abort", onAbort);

  const [[code], output] = await Promise.all([waitForExit(plugin), plugin.stdout && text(plugin.stdout)])
    .catch((error: NodeJS.ErrnoException) => {
      const isMissing = error.code === "ENOENT";
      throw new Error(
        isMissing ? `${name} was not found. ${exec.installHint ?? ""}` : `${name} failed: ${error.message}`,
      );
    })
    .finally(() => {
      plugin.stderr?.destroy();
      clearTimeout(timer);
      signal?.removeEventListener("abort", onAbort);
    });
  if (code !== 0) throw new Error(`${name} failed: ${stderrTail || "it exited with an error"}`);
  const status = parseExecCredential(output ?? "");
  if (!status?.token && !status?.clientCertificateData) throw new Error(`${name} returned no ExecCredential`);
  return status;
}

/**
 * Waits for `plugin` to exit, then at most `STDERR_DRAIN_MS` for its output. A daemon that it started may
 * keep stderr open indefinitely.
 */
async function waitForExit(plugin: ChildProcess): Promise<unknown[]> {
  const closed = new Promise((resolve) => plugin.once("close", resolve));
  const exit = await once(plugin, "exit");
  await waitWithTimeout(systemClock, STDERR_DRAIN_MS, closed);
  return exit;
}

function buildExecInfo(
  { apiVersion, provideClusterInfo }: ExecConfig,
  cluster: Cluster,
  interactive: boolean,
): string {
  const clusterInfo = provideClusterInfo && {
    server: cluster.server,
    "tls-server-name": cluster.tlsServerName,
    "insecure-skip-tls-verify": cluster.skipTLSVerify,
    "certificate-authority-data": bufferFromFileOrString(cluster.caFile, cluster.caData)?.toString("base64"),
    "proxy-url": cluster.proxyUrl,
    "disable-compression": cluster.disableCompression,
    config: cluster.execConfig,
  };
  return JSON.stringify({
    apiVersion,
    kind: "ExecCredential",
    spec: { interactive, cluster: clusterInfo || undefined },
  });
}

function parseExecCredential(output: string): ExecCredential | undefined {
  try {
    return JSON.parse(output).status;
  } catch {
    // The parser's error would quote the output, which may be the secret itself.
    return undefined;
  }
}
