import { execFileSync, spawnSync } from "node:child_process";
import { join, resolve } from "node:path";
import { createTempDirectory } from "./processes.ts";
import { CACHE_DIRECTORY, ensureInstalled } from "./tools.ts";

const DEBIAN_PACKAGES =
  "iproute2 nftables conntrack containerd runc containernetworking-plugins buildah debootstrap";

/** Unpacks the packages in $1 that are not installed into $0. Installing them would start services. */
const UNPACK_SCRIPT = `
  mkdir -p "$0/debs/partial" "$0/etc" && cd "$0"
  for directory in bin sbin lib; do mkdir -p usr/$directory && ln -s usr/$directory $directory; done
  apt-get update -qq
  apt-get install -qq --download-only --no-install-recommends -o APT::Sandbox::User=root -o Dir::Cache::archives="$0/debs" $1
  find debs -name '*.deb' | while read -r deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink; done
  rm -r debs`;

/** With these flags, kube-proxy changes nothing outside its network namespace. */
export const KUBE_PROXY_FLAGS = ["--proxy-mode=nftables", "--conntrack-max-per-core=0", "--oom-score-adj=0"];

/** Exits with code 2 unless the process runs as root on Linux, which creating namespaces requires. */
export function requireRoot(commandName: string): void {
  if (process.platform === "linux" && process.getuid?.() === 0) return;
  console.error(
    `${commandName} needs root on Debian or Ubuntu, to create Linux namespaces. Nothing was changed.`,
  );
  process.exit(2);
}

/**
 * Runs `command` in new Linux namespaces with Debian's container tools, and returns its exit code. Its child
 * processes end with it, and its writes to /etc, /usr, /var, /opt and /run are discarded.
 */
export function runIsolated(
  network: "private" | "shared",
  command: string[],
  env: NodeJS.ProcessEnv = {},
): number {
  const packageDirectory = ensureInstalled(join(CACHE_DIRECTORY, "container-tools"), (prefix) =>
    execFileSync("sh", ["-ec", UNPACK_SCRIPT, prefix, DEBIAN_PACKAGES], {
      stdio: ["ignore", "ignore", "inherit"],
    }),
  );
  const namespaces = ["--mount", "--pid", "--uts", "--ipc", ...(network === "private" ? ["--net"] : [])];
  const initCommand = [
    "sh",
    resolve("test/support/env/isolation.sh"),
    packageDirectory,
    createTempDirectory(),
    network,
  ];
  const args = [...namespaces, "--fork", "--kill-child", "--mount-proc", ...initCommand, ...command];
  // If this process dies, --pdeathsig kills PID 1 of the namespace, and with it every process inside.
  const setprivArgs = ["--pdeathsig", "KILL", "unshare", ...args];
  return spawnSync("setpriv", setprivArgs, { stdio: "inherit", env: { ...process.env, ...env } }).status ?? 1;
}
