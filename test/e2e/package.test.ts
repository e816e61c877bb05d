import { cpSync, writeFileSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { describe, expect } from "vitest";
import { getInstallDirectory, PATH, PUBLISHERS, runCommand, startCommand } from "../support/env/installs.ts";
import { createTempDirectory } from "../support/env/processes.ts";
import { parseMetrics } from "../support/env/program.ts";
import { test } from "../support/env/real-test.ts";
import { getToolPath } from "../support/env/tools.ts";
import { createRandomNamespace, expectServicePublished } from "../support/smoke-test.ts";

const RUNTIMES = { node: ["node"], bun: ["bun"], deno: ["deno", "run", "--allow-all"] };

const buildRunArgs = (kubeconfig, namespace) => [
  ...["run", `--kubeconfig=${kubeconfig}`, `--namespace=${namespace}`],
  ...["--leader-elect=false", "--pool-threshold=0", "--port=0"],
];

/** Checks the pool's job count, because planning falls back to the main thread if a worker fails to start. */
async function expectPublishesWithPool(plane, directory, command, buildArgs = buildRunArgs) {
  const namespace = await createRandomNamespace(plane.admin);
  const program = startCommand(directory, [...command, ...buildArgs(plane.kubeconfig, namespace)]);
  const findServingLine = () => program.lines.find((line) => line.includes('"serving"'));
  await program.waitUntilReady(() => Boolean(findServingLine()));
  const metricsUrl = `http://127.0.0.1:${JSON.parse(findServingLine()).port}/metrics`;
  // Under load the first job can time out while the worker starts.
  let attempt = 0;
  await program.waitUntilReady(async () => {
    await expectServicePublished(plane.admin, namespace, `web${attempt++}`);
    const metric = parseMetrics(await (await fetch(metricsUrl)).text());
    return metric("slicekeeper_plan_jobs_total", { place: "pool" }) > 0;
  });
  expect(await program.stop()).toEqual({ code: 0, signal: null });
}

describe.concurrent.each(Object.keys(PUBLISHERS))("installed from %s", { timeout: 400_000 }, (origin) => {
  test.concurrent.for(Object.keys(RUNTIMES))(
    "the program and the module publish a Service on %s",
    async (runtime, { plane }) => {
      const directory = await getInstallDirectory(origin);
      await expectPublishesWithPool(plane, directory, [
        ...RUNTIMES[runtime],
        "node_modules/.bin/slicekeeper",
      ]);
      await expectPublishesWithPool(plane, directory, [...RUNTIMES[runtime], "host.mjs"], (...args) => args);
    },
  );

  test.concurrent("its types resolve, and kubectl finds it as a plugin", async () => {
    const directory = await getInstallDirectory(origin);
    const flags = ["--noEmit", "--strict", "--module", "nodenext", "--target", "esnext", "--types", "node"];
    await runCommand(directory, ["tsc", "--ignoreConfig", ...flags, "typed.mts"]);
    const env = { PATH: [join(directory, "node_modules/.bin"), PATH].join(delimiter) };
    expect(await runCommand(directory, [getToolPath("kubectl"), "slicekeeper", "--help"], env)).toContain(
      "explain",
    );
  });
});

describe.concurrent("Bun and Deno", () => {
  test.concurrent("the example server streams the controller's writes, and exits on SIGTERM", async ({
    plane,
  }) => {
    const namespace = await createRandomNamespace(plane.admin);
    const env = { KUBECONFIG: plane.kubeconfig, NAMESPACE: namespace, PORT: "0" };
    const server = startCommand(await getInstallDirectory("npm pack"), ["bun", "bun-server.ts"], env);
    await server.waitUntilReady(() => server.lines.some((line) => line.startsWith("Streaming at")));
    const response = await fetch(server.lines[0].split(" ").at(-1));
    await expectServicePublished(plane.admin, namespace);
    let text = "";
    const createEventPattern = /^event: write\ndata: (.*"EndpointSlice".*)\n\n/m;
    for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
      text += chunk;
      if (createEventPattern.test(text)) break;
    }
    expect(JSON.parse(createEventPattern.exec(text)[1])).toMatchObject({
      verb: "create",
      namespace,
      service: "web",
    });
    expect(await server.stop()).toEqual({ code: 0, signal: null });
  });

  test.concurrent("bun add from a git URL installs a module with a working pool", async ({ plane }) => {
    const directory = createTempDirectory();
    writeFileSync(join(directory, "package.json"), "{}");
    await runCommand(directory, ["bun", "add", await PUBLISHERS["a git URL"]()]);
    cpSync("test/support/fixtures/consumer", directory, { recursive: true });
    await expectPublishesWithPool(plane, directory, ["bun", "host.mjs"], (...args) => args);
  });

  test.concurrent.for([
    [["--target=bun"], ["bun", "./host"]],
    [["--compile"], ["./host"]],
  ])(
    "a host from bun build %s publishes, and logs once that it has no pool",
    async ([flags, command], { plane }) => {
      const [directory, namespace] = [createTempDirectory(), await createRandomNamespace(plane.admin)];
      await runCommand(await getInstallDirectory("npm pack"), [
        "bun",
        "build",
        ...flags,
        `--outfile=${directory}/host`,
        "host.mjs",
      ]);
      const host = startCommand(directory, [...command, plane.kubeconfig, namespace]);
      await host.waitUntilReady(() => host.lines.some((line) => line.includes('"serving"')));
      for (const name of ["one", "two"]) await expectServicePublished(plane.admin, namespace, name);
      expect(await host.stop()).toEqual({ code: 0, signal: null });
      expect(host.lines.slice(1)).toEqual([expect.stringContaining("planning on the main thread")]);
    },
  );

  test.concurrent("the examples pass the strictest settings of TypeScript", async () => {
    const typeRoots = resolve("node_modules/@types");
    await runCommand(await getInstallDirectory("npm pack"), ["tsc", "--typeRoots", typeRoots]);
  });

  test.concurrent("the compiled executable publishes a Service with no other file", async ({ plane }) => {
    const directory = createTempDirectory();
    await runCommand(".", ["npm", "run", "compile", "--", `--outfile=${join(directory, "slicekeeper")}`]);
    await expectPublishesWithPool(plane, directory, ["./slicekeeper"]);
  });

  test.concurrent("deno task runs the demo and the benchmark from the source", async () => {
    expect(await runCommand(".", ["deno", "task", "demo", "--pods=200", "--lag=500ms"])).toMatch(/gaps/i);
    expect(
      await runCommand(".", ["deno", "task", "bench", "--only=pods", "--pods=123", "--replacements=20"]),
    ).toMatch(/123/);
  });
});
