import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** Returns the URI of the Debian mirror in this machine's apt indexes, if there is one. */
function getMirrorUri(): string | undefined {
  const args = ["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"];
  return spawnSync("apt-get", args, { encoding: "utf8" }).stdout?.split("\n")[0] || undefined;
}

/** Extracts the programs of `packageName` into `prefix`/bin. Needs no root, and starts no service. */
export function extractPackage(packageName: string, prefix: string, aptOptions: string[] = []) {
  const directory = join(prefix, "download");
  mkdirSync(directory, { recursive: true });
  execFileSync("apt-get", [...aptOptions, "download", packageName], { cwd: directory, stdio: "pipe" });
  execFileSync("sh", ["-c", "dpkg-deb --extract ./*.deb ."], { cwd: directory, stdio: "pipe" });
  renameSync(join(directory, "usr/bin"), join(prefix, "bin"));
  rmSync(directory, { recursive: true });
}

/**
 * Returns an installer of `packageName` from the Debian release `suite`, or undefined if this machine
 * has no Debian mirror or no signing key of `suite`. apt keeps its sources and indexes under `prefix`.
 */
export function createSuiteInstaller(suite: string, packageName: string) {
  const mirrorUri = getMirrorUri();
  const keyring = `/usr/share/keyrings/debian-archive-${suite}-automatic.gpg`;
  if (!mirrorUri || !existsSync(keyring)) return undefined;
  return (prefix: string) => {
    const directory = join(prefix, "apt");
    mkdirSync(join(directory, "lists/partial"), { recursive: true });
    writeFileSync(join(directory, "sources.list"), `deb [signed-by=${keyring}] ${mirrorUri} ${suite} main\n`);
    // `#clear` removes the system's update hooks, which would modify the system's apt state.
    const config = `
      #clear APT::Update;
      Dir::Etc::SourceList "${directory}/sources.list";
      Dir::Etc::SourceParts "/dev/null";
      Dir::State::Lists "${directory}/lists";
      Dir::State::status "/dev/null";
      Dir::Cache "${directory}";
      Acquire::Languages "none";
    `;
    writeFileSync(join(directory, "apt.conf"), config);
    const aptOptions = ["--config-file", join(directory, "apt.conf")];
    execFileSync("apt-get", [...aptOptions, "update", "--error-on=any"], { stdio: "pipe" });
    extractPackage(packageName, prefix, aptOptions);
    rmSync(directory, { recursive: true });
  };
}
