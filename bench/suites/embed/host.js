// The publisher or watcher process of bench:embed: publish|watch KUBECONFIG SERVICE BACKENDS CHANGES
import { setTimeout as sleep } from "node:timers/promises";
import { createController, watchEndpoints } from "../../dist/index.js";

/** Spreads consecutive changes over different slices. */
const PRIME_STRIDE = 7919;

const [role, kubeconfig, service, ...numbers] = process.argv.slice(2);
const [backendCount, changeCount] = numbers.map(Number);
const buildBackend = (i, ready) => ({
  id: `vm-${i}`,
  address: `10.1.${i >> 8}.${i & 255}`,
  ports: { http: 80 },
  ready,
});
const printJson = (fields) => console.log(JSON.stringify(fields));
const waitForSignal = () => new Promise((resolve) => process.once("SIGUSR2", resolve));
const getCpuMs = ({ user, system }) => (user + system) / 1000;

async function measureMs(action) {
  const start = performance.now();
  const result = await action();
  return [performance.now() - start, result];
}

if (role === "publish") {
  const [namespace] = service.split("/");
  const options = { kubeconfig, namespace, controllers: [], managedBy: "bench", leaderElection: false };
  const controller = createController(options);
  await controller.start();
  const backends = Array.from({ length: backendCount }, (_, i) => buildBackend(i, true));
  const [durationMs] = await measureMs(() => controller.publish(service, backends));
  const [repeatMs] = await measureMs(() => controller.publish(service, backends));
  const startSignal = waitForSignal();
  printJson({ initialMs: durationMs, repeatMs });
  await startSignal;
  const [durationsMs, unready, startCpuUsage] = [[], new Set(), process.cpuUsage()];
  for (let changeIndex = 0; changeIndex < changeCount; changeIndex++) {
    const i = (changeIndex * PRIME_STRIDE) % backendCount;
    const wasUnready = unready.delete(i);
    if (!wasUnready) unready.add(i);
    const changed = [buildBackend(i, wasUnready)];
    durationsMs.push((await measureMs(() => controller.publish(service, { changed })))[0]);
    await sleep(5);
  }
  printJson({
    medianChangeMs: durationsMs.sort((a, b) => a - b)[changeCount >> 1],
    cpuMsPerChange: getCpuMs(process.cpuUsage(startCpuUsage)) / changeCount,
  });
  await controller.stop();
} else {
  const [durationMs, watch] = await measureMs(() => watchEndpoints(service, { kubeconfig }));
  if (watch.backends.length !== backendCount)
    throw new Error(`expected ${backendCount} backends, got ${watch.backends.length}`);
  let [observedCount, startCpuUsage] = [0, undefined];
  const done = new Promise((resolve) =>
    watch.on("change", ({ changed }) => {
      startCpuUsage ??= process.cpuUsage();
      observedCount += changed.length;
      if (observedCount === changeCount) resolve();
    }),
  );
  printJson({ initialMs: durationMs });
  await done;
  printJson({ cpuMsPerChange: getCpuMs(process.cpuUsage(startCpuUsage)) / (changeCount - 1) });
  await watch.close();
}
