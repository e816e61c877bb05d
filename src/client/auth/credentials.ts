import { readFileSync } from "node:fs";
import type { RequestOptions } from "node:https";
import type { SecureContextOptions } from "node:tls";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { OpenIDConnectAuth } from "@kubernetes/client-node/dist/oidc_auth.js";
import { getErrorMessage, type Logger, silentLogger } from "../../util/logger.ts";
import { sanitizeLine } from "../../util/text.ts";
import { type ExecConfig, type ExecCredential, runPlugin } from "./exec-plugin.ts";
import type { Target } from "./kubeconfig.ts";
import type { User } from "./kubeconfig-file.ts";
import type { KubeConfigLike } from "./kubeconfig-like.ts";

export interface Credentials {
  /**
   * Names are lowercase. Values contain no control characters, and hold one UTF-8 byte per character
   * (latin1).
   */
  readonly headers: Readonly<Record<string, string | string[]>>;
  readonly tls: Pick<SecureContextOptions, "ca" | "cert" | "key">;
}

interface Options {
  /** The embedding application's KubeConfig, which may have custom authenticators. */
  readonly hostConfig?: KubeConfigLike;
  readonly logger?: Logger;
  /** Aborting this signal kills a running exec plugin. */
  readonly signal?: AbortSignal;
}

/**
 * Loads a user's credentials through client-node. Files are reread on every call; an exec plugin's result is
 * cached until it expires.
 */
export class CredentialSource {
  readonly #target: Target;
  readonly #options: Options;
  #execCredential: ExecCredential | undefined;

  constructor(target: Target, options: Options = {}) {
    this.#target = target;
    this.#options = options;
  }

  /** Discards the cached exec credential, so that the next `read` runs the plugin again. */
  invalidate(): void {
    this.#execCredential = undefined;
  }

  async read(): Promise<Credentials> {
    const { server, cluster, user } = this.#target;
    // Like kubectl, send no credentials over plain HTTP. Like client-node, make an exception for
    // `skipTLSVerify`.
    if (server.protocol === "http:" && !cluster.skipTLSVerify) return { headers: {}, tls: {} };
    try {
      const exec: ExecConfig | undefined = hasStaticCredentials(user)
        ? undefined
        : (user.exec ?? user.authProvider?.config?.exec);
      const { hostConfig } = this.#options;
      // A derived object, so that selecting the user does not mutate `hostConfig`.
      const config: KubeConfig = Object.create((!exec && hostConfig) || new KubeConfig());
      const resolvedUser = exec
        ? await this.#resolveExecUser(exec)
        : resolveUser({ ...user, exec: undefined }, hostConfig !== undefined);
      config.loadFromClusterAndUser({ ...cluster, proxyUrl: undefined }, resolvedUser);
      const options: RequestOptions = {};
      await config.applyToHTTPSOptions(options);
      return {
        headers: buildHeaders(options, user),
        tls: { ca: options.ca, cert: options.cert, key: options.key },
      };
    } catch (error) {
      throw new Error(
        `cannot get the credentials of user ${JSON.stringify(user.name)}: ${sanitizeLine(getErrorMessage(error))}`,
      );
    }
  }

  /** Returns the user with `exec` replaced by the credentials that the plugin returns. */
  async #resolveExecUser(exec: ExecConfig): Promise<User> {
    const { cluster, user } = this.#target;
    const { logger = silentLogger, signal } = this.#options;
    signal?.throwIfAborted();
    const hasExpired = Date.parse(this.#execCredential?.expirationTimestamp ?? "") <= Date.now();
    if (!this.#execCredential || hasExpired)
      this.#execCredential = await runPlugin(exec, cluster, { logger, signal });
    const { token, clientCertificateData: cert, clientKeyData: key = "" } = this.#execCredential;
    const keyPair = cert && {
      certFile: undefined,
      keyFile: undefined,
      certData: btoa(cert),
      keyData: btoa(key),
    };
    return { ...user, exec: undefined, authProvider: undefined, token, ...keyPair };
  }
}

/** Returns true if `user` has credentials for which client-go skips the exec plugin. */
function hasStaticCredentials(user: User): boolean {
  const hasCertificate = (user.certData || user.certFile) && (user.keyData || user.keyFile);
  return Boolean(user.token || user.tokenFile || user.username || hasCertificate);
}

/**
 * Resolves the token file and auth provider of `user` where client-node's behavior differs from kubectl's.
 */
function resolveUser(user: User, hasHostConfig: boolean): User {
  // client-node caches a token file for a minute, even after a 401.
  const tokenFile: string | undefined = user.tokenFile ?? user.authProvider?.config?.tokenFile;
  if (tokenFile)
    return {
      ...user,
      exec: undefined,
      authProvider: undefined,
      token: readFileSync(tokenFile, "utf8").trim(),
    };
  // client-node would run this plugin, although static credentials take precedence.
  if (user.authProvider?.config?.exec) return { ...user, authProvider: undefined };
  if (user.authProvider?.name === "oidc")
    return { ...user, authProvider: undefined, token: getIdToken(user) };
  if (user.authProvider && !hasHostConfig) {
    throw new Error(
      `kubectl no longer supports the auth provider ${JSON.stringify(user.authProvider.name)}: use an exec plugin`,
    );
  }
  return user;
}

/**
 * Returns the OIDC id-token without refreshing it. A refresh can invalidate the refresh token, and the new
 * one would not be saved to the kubeconfig.
 */
function getIdToken({ authProvider }: User): string {
  const token: string = authProvider.config?.["id-token"] ?? "";
  try {
    if (OpenIDConnectAuth.expirationFromToken(token) * 1000 > Date.now()) return token;
  } catch {
    // The parser's error would quote the token.
    throw new Error("its id-token is not a valid JWT");
  }
  throw new Error(
    "its OIDC id-token is missing or has expired: refresh it with kubectl and start again, or use an exec plugin",
  );
}

function buildHeaders(options: RequestOptions, user: User): Credentials["headers"] {
  const basicAuth = options.auth && {
    Authorization: `Basic ${Buffer.from(options.auth).toString("base64")}`,
  };
  const headers: Record<string, string | string[]> = {};
  for (const [name, value] of [
    ...Object.entries({ ...basicAuth, ...options.headers }),
    ...(user.impersonation ?? []),
  ]) {
    const text = String(value).trim();
    if (/\p{Cc}/u.test(text)) throw new Error(`its ${name} header contains a control character`);
    const [key, bytes] = [name.toLowerCase(), Buffer.from(text).toString("latin1")];
    headers[key] = headers[key] === undefined ? bytes : [headers[key], bytes].flat();
  }
  return headers;
}
