import { expect, onTestFinished, test, vi } from "vitest";
import { decodeObject, encodeObject } from "../../src/api/protobuf/plain.ts";
import { runDemo } from "../../src/cli/demo-action.ts";
import { MemoryCluster } from "../../src/testing/index.ts";

async function captureDemo() {
  // The demo sleeps between steps. In this mode each timer fires as soon as the event loop is idle.
  vi.useFakeTimers().setTimerTickMode("nextTimerAsync");
  onTestFinished(() => void vi.restoreAllMocks().useRealTimers());
  const lines = [];
  vi.spyOn(console, "log").mockImplementation((line) => lines.push(line));
  vi.spyOn(process.stdout, "write").mockImplementation(() => true);
  return { code: await runDemo({ pods: 10, lagMs: 300 }), text: lines.join("\n") };
}

test("the demo observes every change of its rollout, and exits with 0", async () => {
  const { code, text } = await captureDemo();
  expect(text).toContain("for 50 pod changes");
  expect(code).toBe(0);
});

test("the demo exits with 1 if an endpoint is ever missing", async () => {
  const { update } = MemoryCluster.prototype;
  vi.spyOn(MemoryCluster.prototype, "update").mockImplementationOnce(function (kind, ref, bytes) {
    return update.call(this, kind, ref, encodeObject(kind, { ...decodeObject(kind, bytes), endpoints: [] }));
  });
  const { code, text } = await captureDemo();
  expect(text).toContain("✗ Gaps");
  expect(code).toBe(1);
});
