import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type DumpOptions, dump } from "js-yaml";
import { createTempDirectory } from "../../../test/support/env/processes.ts";
import { type ProgramOptions, spawnProgram, startProgram } from "../../../test/support/env/program.ts";
import { getToolPath } from "../../../test/support/env/tools.ts";
import type { ClusterEnv } from "../../env/cluster/cluster-env.ts";
import type { Runtime } from "../../env/cluster/contenders.ts";
import { Fleet } from "../../workload/fleet.ts";
import { HOST_SCRIPT, measureSeconds, runProgram, type Timing, waitUntilStarted } from "./timing.ts";

const PARSE_SCRIPT = 'JSON.parse(require("node:fs").readFileSync(process.argv[1], "utf8"))';
const KINDS = "services,pods,endpointslices,endpoints,nodes";

/**
 * Times `check` and `explain` on the live cluster and on saved manifests, the startup of a dry run, and
 * `plan` for one Service with the cluster's total pod count.
 */
export async function* timeInspection(env: ClusterEnv, runtimes: readonly Runtime[]): AsyncGenerator<Timing> {
  const { controlPlane, fleet } = env;
  const { namespace, name } = fleet.getApp(0);
  const pod = fleet.listPods()[0]?.name;
  const kubeconfigFlag = `--kubeconfig=${controlPlane.kubeconfig}`;
  const directory = createTempDirectory();
  const [jsonPath, yamlPath, planInputPath] = [
    join(directory, "saved.json"),
    join(directory, "saved.yaml"),
    join(directory, "plan.json"),
  ];

  await convergeCluster(env);
  const saveObjects = async () => {
    const command = [kubeconfigFlag, `--cache-dir=${directory}`, "get", KINDS, "-A", "-o", "json"];
    writeFileSync(
      jsonPath,
      execFileSync(getToolPath("kubectl"), command, { maxBuffer: Infinity, stdio: "pipe" }),
    );
  };
  yield {
    feature: "`check`",
    entryPoint: "program",
    subject: "reference",
    seconds: await measureSeconds(saveObjects),
  };
  writeFileSync(
    yamlPath,
    dump(JSON.parse(readFileSync(jsonPath, "utf8")), {
      noArrayIndent: true,
      maxOutputLength: Infinity,
    } as DumpOptions),
  );
  writeFileSync(planInputPath, JSON.stringify(buildPlanInput(fleet.listPods().length)));

  const parseJson = async () =>
    void execFileSync(process.execPath, ["-e", PARSE_SCRIPT, jsonPath], { env: {} });
  yield {
    feature: "`check -f`, JSON",
    entryPoint: "program",
    subject: "reference",
    seconds: await measureSeconds(parseJson),
  };

  const [service, liveArgs] = [`${namespace}/${name}`, ["cluster", controlPlane.kubeconfig]];
  /** For each feature, the arguments of the CLI and those of host.js. */
  const commands: Record<string, [string[], string[]]> = {
    "`check`": [
      ["check", kubeconfigFlag, "--wait=0s"],
      ["check", ...liveArgs],
    ],
    "`explain`": [
      ["explain", service, kubeconfigFlag],
      ["explain", ...liveArgs, service],
    ],
    "`explain pod/…`": [
      ["explain", `pod/${pod}`, `-n${namespace}`, kubeconfigFlag],
      ["explain-pod", ...liveArgs, `${namespace}/${pod}`],
    ],
    "`explain -A`": [
      ["explain", "-A", kubeconfigFlag],
      ["explain-all", ...liveArgs],
    ],
    "`check -f`, JSON": [
      ["check", "-f", jsonPath],
      ["check", "files", jsonPath],
    ],
    "`check -f`, YAML": [
      ["check", "-f", yamlPath],
      ["check", "files", yamlPath],
    ],
    "`explain -f`, JSON": [
      ["explain", service, "-f", jsonPath],
      ["explain", "files", jsonPath, service],
    ],
  };
  for (const runtime of runtimes) {
    const host = { runtime, script: HOST_SCRIPT };
    for (const [feature, [args, hostArgs]] of Object.entries(commands)) {
      yield {
        feature,
        entryPoint: "program",
        subject: runtime,
        seconds: await measureSeconds(() => runProgram(args, { runtime })),
      };
      yield {
        feature,
        entryPoint: "module",
        subject: runtime,
        seconds: Number(await runProgram(hostArgs, host)),
      };
    }
    const [initialSeconds = NaN, noOpSeconds = NaN] = (await runProgram(["plan", planInputPath], host)).map(
      Number,
    );
    yield {
      feature: "`plan`, from no slices",
      entryPoint: "module",
      subject: runtime,
      seconds: initialSeconds,
    };
    yield {
      feature: "`plan`, with nothing to do",
      entryPoint: "module",
      subject: runtime,
      seconds: noOpSeconds,
    };

    const feature = "Start a dry run";
    const flags = ["run", "--dry-run", "--port=0", kubeconfigFlag];
    yield {
      feature,
      entryPoint: "program",
      subject: runtime,
      seconds: await measureStartupSeconds(flags, { runtime }),
    };
    yield {
      feature,
      entryPoint: "module",
      subject: runtime,
      seconds: await measureStartupSeconds(["dry-run", controlPlane.kubeconfig], host),
    };
  }
}

function measureStartupSeconds(args: string[], options: ProgramOptions): Promise<number> {
  const program = spawnProgram(args, options);
  return measureSeconds(() => waitUntilStarted(program)).finally(program.stop);
}

async function convergeCluster({ controlPlane, driver }: ClusterEnv): Promise<void> {
  await driver.reset();
  const program = await startProgram({ kubeconfig: controlPlane.kubeconfig });
  await runProgram(["check", `--kubeconfig=${controlPlane.kubeconfig}`]).finally(program.stop);
}

function buildPlanInput(podCount: number) {
  const fleet = new Fleet({ apps: [podCount] });
  const pods = fleet.listPods().map((fleetPod) => fleet.buildPod(fleetPod, "ready"));
  return { service: fleet.buildServices(fleet.getApp(0))[0], pods, nodes: fleet.buildNodes() };
}
