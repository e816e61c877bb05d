import { readFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { afterEach, expect, test, vi } from "vitest";
import { CredentialSource } from "../../../src/client/auth/credentials.ts";
import { resolveTarget } from "../../../src/client/auth/kubeconfig.ts";
import { connect } from "../../../src/client/rest-client.ts";
import { buildKubeconfig, writeFile } from "../../support/faults/stub-server.ts";
import { waitUntil } from "../../support/wait.ts";

const SECRET = "hunter2";
const buildCluster = (port) => ({ server: `https://127.0.0.1:${port}` });
const buildExecUser = (script) => ({ exec: { command: "sh", args: ["-c", script] } });
const buildJwt = (seconds) => `e30.${btoa(JSON.stringify({ exp: Date.now() / 1000 + seconds }))}.${SECRET}`;
const buildOidcUser = (token) => ({
  "auth-provider": { name: "oidc", config: { "id-token": token, "refresh-token": SECRET } },
});
const readCredentials = (config) => new CredentialSource(resolveTarget(writeFile(config))).read();

afterEach(() => {
  vi.unstubAllEnvs();
  vi.useRealTimers();
});

test("incomplete entries that the context does not use are ignored", () => {
  const config = buildKubeconfig(buildCluster(1), { tokenFile: "/token" });
  config.contexts.unshift({ name: "stray", context: { cluster: "", user: "" } });
  config.clusters.unshift({ name: "stray", cluster: { server: "" } });
  config.users.unshift({ name: "", user: {} });
  expect(resolveTarget(writeFile(config))).toMatchObject({
    url: buildCluster(1).server,
    user: { tokenFile: "/token" },
  });
});

test("an unexpired OIDC id-token is sent", async () => {
  const token = buildJwt(60);
  expect((await readCredentials(buildKubeconfig(buildCluster(1), buildOidcUser(token)))).headers).toEqual({
    authorization: `Bearer ${token}`,
  });
});

test("a plugin that hangs is killed at its timeout", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  const pidFile = writeFile("");
  const reading = readCredentials(
    buildKubeconfig(buildCluster(1), buildExecUser(`echo $$ > ${pidFile}; exec sleep 600`)),
  );
  const pid = await waitUntil(() => Number(readFileSync(pidFile, "utf8")) || false);
  vi.advanceTimersByTime(30_000);
  await expect(reading).rejects.toThrow("timed out after 30 s");
  await waitUntil(() => expect(() => process.kill(pid, 0)).toThrow("ESRCH"), 2000);
});

test.each([
  ["api.example.com", "", true],
  ["api.example.com", "*", false],
  ["api.example.com", "other.org, EXAMPLE.com", false],
  ["api.example.com", "ample.com", true],
  ["example.com", ".example.com", true],
  ["api.example.com", "*.example.com", false],
  ["api.example.com:6443", "example.com:6443", false],
  ["api.example.com", "example.com:6443", true],
  ["192.0.2.1", "192.0.2.0/24", false],
  ["192.0.2.1", "198.51.100.0/24,192.0.2.0/99,2.1,,", true],
  ["192.0.2.1", "192.0.2.1", false],
  ["[2001:db8::1]", "2001:db8::/32", false],
  ["[2001:db8::1]:6443", "[2001:DB8:0::1]:6443", false],
  ["localhost", "", false],
  ["127.0.0.2", "", false],
  ["[::1]", "", false],
])("with HTTPS_PROXY, the server %s under NO_PROXY=%s is proxied: %s", (host, noProxy, isProxied) => {
  vi.stubEnv("HTTPS_PROXY", "127.0.0.1:3128");
  vi.stubEnv("NO_PROXY", "");
  vi.stubEnv("no_proxy", noProxy);
  const { proxy } = resolveTarget(writeFile(buildKubeconfig({ server: `https://${host}` })));
  expect(proxy?.href).toBe(isProxied ? "http://127.0.0.1:3128/" : undefined);
});

test("a plugin runs once if it states no expiry, and its background process is not awaited", async () => {
  const pidFile = writeFile("");
  const script = `sleep 600 > /dev/null & echo $! >> ${pidFile}; echo '{"status": {"token": "t"}}'`;
  const source = new CredentialSource(
    resolveTarget(writeFile(buildKubeconfig(buildCluster(1), buildExecUser(script)))),
  );
  const tokens = [await source.read(), await source.read()].map(({ headers }) => headers.authorization);
  const agents = readFileSync(pidFile, "utf8").trim().split("\n");
  for (const pid of agents) process.kill(Number(pid));
  expect([tokens, agents.length]).toEqual([["Bearer t", "Bearer t"], 1]);
});

test("the first of several files takes precedence, and missing, empty or repeated files are ignored", () => {
  const first = writeFile({ ...buildKubeconfig(buildCluster(1)), users: null, "current-context": "" });
  const second = writeFile(buildKubeconfig(buildCluster(2), { tokenFile: "token" }));
  const third = writeFile(buildKubeconfig(buildCluster(3), {}, "other"));
  vi.stubEnv(
    "KUBECONFIG",
    [`${first}.missing`, writeFile(""), first, "", second, first, third].join(delimiter),
  );
  expect(resolveTarget()).toMatchObject({
    url: buildCluster(1).server,
    user: { tokenFile: join(dirname(second), "token") },
  });
  expect(resolveTarget(undefined, "other").url).toBe(buildCluster(3).server);
  expect(resolveTarget(second).url).toBe(buildCluster(2).server);
});

test("a byte order mark, CRLF, comments and anchors are accepted", () => {
  const lines = [
    "\ufeff# Saved on Windows",
    "current-context: &name prod",
    "clusters:",
    "- name: *name",
    "  cluster: { server: 'https://[::1]:6443/' } # local",
    "contexts:",
    "- name: prod",
    "  context: { <<: { cluster: prod }, namespace: shop }",
  ];
  expect(resolveTarget(writeFile(lines.join("\r\n")))).toMatchObject({
    url: "https://[::1]:6443",
    namespace: "shop",
  });
});

test("a host's KubeConfig supplies its authenticators, and keeps its current context", async () => {
  const host = new KubeConfig();
  const [one, two] = [
    buildKubeconfig(buildCluster(1), {}, "one"),
    buildKubeconfig(buildCluster(2), {}, "two"),
  ];
  for (const key of ["clusters", "users", "contexts"]) one[key].push(...two[key]);
  host.loadFromString(JSON.stringify(one));
  host.addAuthenticator({
    isAuthProvider: () => true,
    applyAuthentication: async (user, { headers }) =>
      Object.assign(headers, { Authorization: `Own ${user.name}` }),
  });
  const before = host.exportConfig();
  const { headers } = await new CredentialSource(resolveTarget(host, "two"), { hostConfig: host }).read();
  expect(headers).toEqual({ authorization: "Own two" });
  expect(host.exportConfig()).toBe(before);
});

test.each([
  ["broken YAML", `users:\n- token: ${SECRET}\n  x: [`, /kubeconfig \S+: invalid YAML at line 4/],
  ["an unknown alias", `token: *${SECRET}`, /invalid YAML at line 1/],
  ["a bare token", SECRET, /not a YAML mapping/],
  ["an empty file", "", /no contexts/],
  [
    "an empty current-context",
    { ...buildKubeconfig(buildCluster(1)), "current-context": "" },
    /no current-context/,
  ],
  ["a cluster with no server", buildKubeconfig({}), /no cluster "test" that names a server/],
  ["a server that is a number", buildKubeconfig({ server: 6443 }), /that names a server/],
  [
    "a server with no scheme",
    buildKubeconfig({ server: `u:${SECRET}@host` }),
    /server of cluster "test" is not/,
  ],
  [
    "an unsupported proxy scheme",
    buildKubeconfig({ ...buildCluster(1), "proxy-url": `ftp://u:${SECRET}@host` }),
    /proxy-url of cluster/,
  ],
  [
    "an unknown context",
    { ...buildKubeconfig(buildCluster(1)), "current-context": "gone" },
    /no context "gone"/,
  ],
  ["an unknown user", { ...buildKubeconfig(buildCluster(1)), users: [] }, /no user "test"/],
  [
    "a missing token file",
    buildKubeconfig(buildCluster(1), { tokenFile: "absent" }),
    /user "test": ENOENT.*absent/,
  ],
  ["a token of two lines", buildKubeconfig(buildCluster(1), { token: `${SECRET}\nx` }), /control character/],
  [
    "an invalid certificate authority",
    buildKubeconfig({ ...buildCluster(1), "certificate-authority-data": "eA==" }),
    /not a PEM/,
  ],
  [
    "an invalid client key",
    buildKubeconfig(buildCluster(1), { "client-key-data": btoa(SECRET) }),
    /key is not usable/,
  ],
  ["as-groups that is not a list", buildKubeconfig(buildCluster(1), { "as-groups": 7 }), /wrong type/],
  [
    "an expired OIDC token",
    buildKubeconfig(buildCluster(1), buildOidcUser(buildJwt(-60))),
    /has expired: refresh it/,
  ],
  [
    "a malformed OIDC token",
    buildKubeconfig(buildCluster(1), buildOidcUser(`${btoa(SECRET)}.e30.x`)),
    /not a valid JWT/,
  ],
  [
    "a removed auth provider",
    buildKubeconfig(buildCluster(1), { "auth-provider": { name: "gcp" } }),
    /"gcp": use an exec/,
  ],
  [
    "a plugin that fails",
    buildKubeconfig(buildCluster(1), buildExecUser("echo 'log\nin' >&2; exit 1")),
    /sh failed: log in/,
  ],
  [
    "a plugin that is not installed",
    buildKubeconfig(buildCluster(1), { exec: { command: "./absent", installHint: "Install it\nwith brew" } }),
    /absent was not found. Install it with brew/,
  ],
  [
    "a plugin that needs a terminal",
    buildKubeconfig(buildCluster(1), { exec: { command: "sh", interactiveMode: "Always" } }),
    /needs a terminal/,
  ],
  [
    "a plugin that prints a bare token",
    buildKubeconfig(buildCluster(1), buildExecUser(`echo ${SECRET}`)),
    /no ExecCredential/,
  ],
])("%s causes a one-line error that contains no secret", async (_, content, message) => {
  const error = await connect({ kubeconfig: writeFile(content) }).catch((error) => error);
  expect(error.message).toMatch(message);
  expect(error.message).not.toMatch(new RegExp(`\n|${SECRET}`));
});

test.each([
  ["a token", { token: SECRET }, { headers: { authorization: `Bearer ${SECRET}` } }],
  ["a username", { username: "a", password: "b" }, { headers: { authorization: `Basic ${btoa("a:b")}` } }],
  [
    "a certificate and key",
    { "client-certificate-data": btoa("cert"), "client-key-data": btoa("key") },
    { tls: { cert: Buffer.from("cert") } },
  ],
])("an exec plugin is skipped if the user has %s", async (_name, user, expected) => {
  expect(
    await readCredentials(buildKubeconfig(buildCluster(1), { ...user, ...buildExecUser("exit 1") })),
  ).toMatchObject(expected);
});

test.each(["80", "8080", "8001"])("the in-cluster server on port %s uses HTTPS", (port) => {
  vi.stubEnv("KUBECONFIG", `${writeFile("")}.absent`);
  vi.stubEnv("KUBERNETES_SERVICE_HOST", "::1");
  vi.stubEnv("KUBERNETES_SERVICE_PORT", port);
  expect(resolveTarget().url).toBe(`https://[::1]:${port}`);
});
