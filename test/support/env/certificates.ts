import { execFileSync } from "node:child_process";
import { generateKeyPairSync, randomInt } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createTempDirectory } from "./processes.ts";

/** Paths of PEM files. */
export interface KeyPair {
  readonly cert: string;
  readonly key: string;
}

const EXTENSIONS = `
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = keyCertSign
[leaf]
basicConstraints = CA:FALSE
extendedKeyUsage = serverAuth, clientAuth
subjectAltName = IP:127.0.0.1, DNS:localhost
`;

function createCertificate(subject: string, authority?: KeyPair, extensionSection = "leaf"): KeyPair {
  const directory = createTempDirectory();
  const cert = join(directory, "cert.pem");
  const key = join(directory, "key.pem");
  const extensions = join(directory, "extensions");
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  writeFileSync(key, privateKey.export({ type: "pkcs8", format: "pem" }), { mode: 0o600 });
  writeFileSync(extensions, EXTENSIONS);

  const request = execFileSync("openssl", ["req", "-new", "-key", key, "-subj", subject]);
  const signerArgs = authority
    ? ["-CA", authority.cert, "-CAkey", authority.key, "-extensions", extensionSection]
    : ["-signkey", key, "-extensions", "authority"];
  const signingArgs = [
    "-sha256",
    "-days",
    "2",
    "-set_serial",
    `${randomInt(1, 2 ** 40)}`,
    "-extfile",
    extensions,
  ];
  execFileSync("openssl", ["x509", "-req", ...signingArgs, ...signerArgs, "-out", cert], {
    input: request,
    stdio: "pipe",
  });
  return { cert, key };
}

/**
 * Creates a certificate authority. Its certificates are valid for loopback servers and as Kubernetes client
 * certificates.
 */
export function createAuthority({ isIntermediate = false } = {}) {
  const root = createCertificate("/CN=slicekeeper-test-authority");
  const authority = isIntermediate
    ? createCertificate("/CN=slicekeeper-test-intermediate", root, "authority")
    : root;
  return {
    cert: authority.cert,
    issue: (user: string, groups: string[] = []) =>
      createCertificate(`/CN=${user}${groups.map((group) => `/O=${group}`).join("")}`, authority),
  };
}
