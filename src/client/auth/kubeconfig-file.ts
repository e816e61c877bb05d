import { readFileSync } from "node:fs";
import { basename, dirname, resolve } from "node:path";
import {
  type Cluster as BasicCluster,
  type User as BasicUser,
  type Context,
  newClusters,
  newContexts,
  newUsers,
} from "@kubernetes/client-node/dist/config_types.js";
import { loadAll, YAMLException } from "js-yaml";
import { decodeText, findSyntaxHint } from "../../util/decode.ts";
import { getErrorMessage } from "../../util/logger.ts";

/** A kubeconfig user, including the fields that kubectl supports and client-node ignores. */
export interface User extends BasicUser {
  readonly tokenFile?: string;
  /** The impersonation headers other than Impersonate-User. */
  readonly impersonation?: readonly (readonly [name: string, value: string])[];
}

/** A kubeconfig cluster, including the fields that kubectl supports and client-node ignores. */
export interface Cluster extends BasicCluster {
  readonly disableCompression?: boolean;
  /** The cluster's `client.authentication.k8s.io/exec` extension, which is passed to an exec plugin. */
  readonly execConfig?: unknown;
}

export interface KubeconfigEntries {
  readonly clusters: readonly Cluster[];
  readonly users: readonly User[];
  readonly contexts: readonly Context[];
  readonly currentContext: string | undefined;
}

interface RawKubeconfig {
  readonly clusters?: readonly { readonly name?: string; readonly cluster?: RawCluster }[];
  readonly contexts?: unknown;
  readonly users?: readonly { readonly name?: string; readonly user?: RawUser }[];
  readonly "current-context"?: string;
}

interface RawCluster {
  readonly "disable-compression"?: boolean;
  readonly extensions?: readonly { readonly name?: string; readonly extension?: unknown }[];
}

interface RawUser {
  readonly tokenFile?: string;
  readonly "as-uid"?: string;
  readonly "as-groups"?: readonly string[];
  readonly "as-user-extra"?: Readonly<Record<string, readonly string[]>>;
}

const EXEC_EXTENSION = "client.authentication.k8s.io/exec";

/** As in kubectl, an invalid entry causes an error only if it is used. */
const SKIP_INVALID_ENTRIES = { onInvalidEntry: "filter" } as const;

/**
 * Reads the kubeconfig `file` and makes its paths absolute. Errors never quote its content, which includes
 * secrets.
 */
export function readKubeconfig(file: string): KubeconfigEntries {
  let text = "";
  try {
    text = decodeText(readFileSync(file));
    return toEntries(parseDocument(text), dirname(resolve(file)));
  } catch (error) {
    const isTypeError = error instanceof TypeError || error instanceof ReferenceError;
    let cause = isTypeError ? "a field has the wrong type" : getErrorMessage(error);
    if (error instanceof YAMLException) {
      const { line, column } = error.mark;
      const hint = findSyntaxHint(text, line);
      cause = `invalid YAML at line ${line + 1}, column ${column + 1}${hint ? `: ${hint}` : ""}`;
    }
    throw new Error(`cannot read the kubeconfig ${file}: ${cause}`);
  }
}

function parseDocument(text: string): RawKubeconfig {
  // With `json`, the last duplicate key takes precedence, as in kubectl.
  const value = loadAll(text, null, { json: true }).find((document) => document != null) ?? {};
  if (typeof value !== "object" || Array.isArray(value)) throw new Error("it is not a YAML mapping");
  return value as RawKubeconfig;
}

function toEntries(document: RawKubeconfig, directory: string): KubeconfigEntries {
  const resolvePath = (path?: string): string | undefined => (path ? resolve(directory, path) : undefined);
  return {
    clusters: newClusters(document.clusters, SKIP_INVALID_ENTRIES).map((cluster) => {
      const raw = document.clusters?.find((entry) => entry?.name === cluster.name)?.cluster ?? {};
      return {
        ...cluster,
        caFile: resolvePath(cluster.caFile),
        disableCompression: raw["disable-compression"],
        execConfig: raw.extensions?.find((entry) => entry?.name === EXEC_EXTENSION)?.extension,
      };
    }),
    users: newUsers(document.users, SKIP_INVALID_ENTRIES).map((user) => {
      const raw = document.users?.find((entry) => entry?.name === user.name)?.user ?? {};
      const command: string | undefined = user.exec?.command;
      return {
        ...user,
        certFile: resolvePath(user.certFile),
        keyFile: resolvePath(user.keyFile),
        tokenFile: resolvePath(raw.tokenFile),
        impersonation: buildImpersonationHeaders(raw),
        // A bare command is looked up in PATH.
        exec:
          command && basename(command) !== command
            ? { ...user.exec, command: resolvePath(command) }
            : user.exec,
      };
    }),
    contexts: newContexts(document.contexts, SKIP_INVALID_ENTRIES),
    currentContext: document["current-context"],
  };
}

function buildImpersonationHeaders(user: RawUser): User["impersonation"] {
  const headers = [
    ["Uid", user["as-uid"] ? [user["as-uid"]] : []],
    ["Group", user["as-groups"] ?? []],
    ...Object.entries(user["as-user-extra"] ?? {}).map(
      ([key, values]) => [`Extra-${encodeURIComponent(key)}`, values] as const,
    ),
  ] as const;
  return headers.flatMap(([name, values]) => values.map((value) => [`Impersonate-${name}`, value] as const));
}
