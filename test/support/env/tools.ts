import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { basename, delimiter, dirname, join } from "node:path";
import { createSuiteInstaller, extractPackage } from "../debian.ts";

const { KUBEBUILDER_ASSETS = "", KUBERNETES_VERSION, PATH = "", XDG_CACHE_HOME } = process.env;

const version = KUBERNETES_VERSION || "1.34.3";
const kubernetesPackages = [`kubernetes-server=${version}`, `kubernetes-client=${version}`];

/** The packages that supply each program. */
const PACKAGES = {
  etcd: ["etcd-server"],
  "etcd-3.4": ["etcd=3.4"],
  "kube-apiserver": kubernetesPackages,
  "kube-controller-manager": kubernetesPackages,
  kubectl: kubernetesPackages,
  kubeadm: kubernetesPackages,
  kubelet: kubernetesPackages,
  "kube-proxy": kubernetesPackages,
  "kube-scheduler": kubernetesPackages,
  traefik: ["traefik"],
  coredns: ["coredns"],
  promtool: ["promtool", "prometheus"],
  helm: ["kubernetes-helm"],
};

export type Tool = keyof typeof PACKAGES;

export const CONTROL_PLANE: Tool[] = ["etcd", "kube-apiserver", "kube-controller-manager"];

export const INSTALL_HINT =
  "Put micromamba, mamba or conda on PATH, and the tests install what they need from conda-forge. " +
  "They fetch etcd and promtool with apt, after `apt-get update`. " +
  `Or put these on PATH or in $KUBEBUILDER_ASSETS: ${Object.keys(PACKAGES).join(", ")}.`;

function findInDirectories(directories: string[], name: string) {
  return directories
    .filter(Boolean)
    .map((directory) => join(directory, name))
    .find(existsSync);
}

export const CACHE_DIRECTORY = join(XDG_CACHE_HOME || join(homedir(), ".cache"), "slicekeeper");

const getCachePrefix = (tool: Tool) => join(CACHE_DIRECTORY, PACKAGES[tool].join("_").replaceAll("=", "-"));

const getCachePath = (tool: Tool) => join(getCachePrefix(tool), "bin", tool === "etcd-3.4" ? "etcd" : tool);

function findInstalled(tool: Tool) {
  // The version on PATH is unknown, so an explicit KUBERNETES_VERSION is looked up only in the cache.
  const isPinned = KUBERNETES_VERSION && PACKAGES[tool] === kubernetesPackages;
  const directories = isPinned ? [] : [KUBEBUILDER_ASSETS, ...PATH.split(delimiter)];
  return findInDirectories(directories, tool) ?? [getCachePath(tool)].find(existsSync);
}

const findOnPath = (name: string) => findInDirectories(PATH.split(delimiter), name);

/** Installs a program into `prefix`/bin. `prefix` does not exist yet. */
type Installer = (prefix: string) => void;

export function createCondaInstaller(packages: string[]): Installer | undefined {
  const conda = ["micromamba", "mamba", "conda"].map(findOnPath).find(Boolean);
  if (!conda) return undefined;
  const packageArgs = ["--override-channels", "--channel", "conda-forge", ...packages];
  return (prefix) => execFileSync(conda, ["create", "--yes", "--quiet", "--prefix", prefix, ...packageArgs]);
}

/** Returns an installer that extracts the first package of `tool` that apt knows, without root. */
function createDebianInstaller(tool: Tool): Installer | undefined {
  const name = PACKAGES[tool].find((candidate) => spawnSync("apt-cache", ["show", candidate]).stdout?.length);
  return name ? (prefix) => extractPackage(name, prefix) : undefined;
}

function findInstaller(tool: Tool) {
  // Debian 13 has etcd 3.5.16. From 3.5.13 on, the API server serves consistent lists from its cache.
  if (tool === "etcd") return createSuiteInstaller("trixie", "etcd-server");
  // conda-forge builds Prometheus without promtool.
  return tool === "promtool" ? createDebianInstaller(tool) : createCondaInstaller(PACKAGES[tool]);
}

/** Runs `installer` unless the cache directory `prefix` exists, and returns `prefix`. */
export function ensureInstalled(prefix: string, installer: Installer | undefined): string {
  if (existsSync(prefix)) return prefix;
  if (!installer) throw new Error(`${basename(prefix)} was not found. ${INSTALL_HINT}`);
  // The rename is atomic, so an interrupted install never leaves a partial `prefix`.
  const stagingDirectory = `${prefix}.${process.pid}`;
  mkdirSync(dirname(prefix), { recursive: true });
  console.error(`Installing into ${prefix}`);
  try {
    installer(stagingDirectory);
    if (!existsSync(prefix)) renameSync(stagingDirectory, prefix);
  } finally {
    rmSync(stagingDirectory, { recursive: true, force: true });
  }
  return prefix;
}

/** Returns true if `tool` is installed or can be installed. Installs nothing. */
export function hasTool(tool: Tool): boolean {
  return Boolean(findInstalled(tool) ?? findInstaller(tool)) || (tool === "etcd" && hasTool("etcd-3.4"));
}

/** Returns the path of `tool`, and installs it first if it is missing. */
export function getToolPath(tool: Tool): string {
  const installedPath = findInstalled(tool);
  if (installedPath) return installedPath;
  const installer = findInstaller(tool);
  if (tool === "etcd" && !installer) return getToolPath("etcd-3.4");
  ensureInstalled(getCachePrefix(tool), installer);
  return getCachePath(tool);
}

/** Returns the version that `tool --version` reports, such as `1.34.3`. */
export function getToolVersion(tool: Tool): string {
  const output = execFileSync(getToolPath(tool), ["--version"], { encoding: "utf8" });
  const toolVersion = /\d+\.\d+\.\d+\S*/.exec(output)?.[0];
  if (!toolVersion) throw new Error(`${tool} --version printed no version: ${output}`);
  return toolVersion;
}

/** Returns the name and version of each program of the control plane, and installs any that is missing. */
export function getControlPlaneVersions(): string {
  return CONTROL_PLANE.map((tool) => `${tool} ${getToolVersion(tool)}`).join(", ");
}
