// Embeds the built module. `run`, `alongside` and `dry-run` run until SIGTERM. The other commands print the
// duration of each call in seconds.
import { readFileSync } from "node:fs";
import { check, createController, explain, explainAll, explainPod, plan } from "../../dist/index.js";

async function startController(options) {
  const controller = createController({ ...options, port: 0 });
  await controller.start();
  process.once("SIGTERM", () => controller.stop());
  console.log(JSON.stringify({ msg: "serving", port: controller.port }));
  console.log(JSON.stringify({ msg: "started" }));
}

async function timeCall(call) {
  const start = performance.now();
  const result = await call();
  console.log((performance.now() - start) / 1000);
  return result;
}

const buildInput = (kind, path) => (kind === "files" ? { files: [path] } : { kubeconfig: path });

const COMMANDS = {
  run: (kubeconfig) => startController({ kubeconfig, leaderElection: false }),
  alongside: (kubeconfig, networkCidrs) =>
    startController({ kubeconfig, networkCidrs, mode: "alongside", leaderElection: false }),
  "dry-run": (kubeconfig) => startController({ kubeconfig, dryRun: true }),
  explain: (kind, path, service) => timeCall(() => explain(service, buildInput(kind, path))),
  "explain-pod": (kind, path, pod) => timeCall(() => explainPod(pod, buildInput(kind, path))),
  "explain-all": (kind, path) => timeCall(() => explainAll(buildInput(kind, path))),
  async check(kind, path) {
    const { differences } = await timeCall(() => check(buildInput(kind, path)));
    if (differences.length > 0) throw new Error("check reported differences in a converged cluster");
  },
  async plan(file) {
    const input = JSON.parse(readFileSync(file, "utf8"));
    const initialWrites = await timeCall(() => plan({ ...input, slices: [] }));
    const slices = initialWrites.map(({ body }) => body);
    const repeatedWrites = await timeCall(() => plan({ ...input, slices }));
    if (initialWrites.length === 0 || repeatedWrites.length > 0)
      throw new Error("expected writes from the first plan and none from the second");
  },
};

const [command, ...args] = process.argv.slice(2);
await COMMANDS[command](...args);
