import { VirtualClock } from "../../../src/testing/index.ts";
import { getPercentile } from "../../../src/util/numbers.ts";
import { MemoryEnv, TIMEOUT_MS } from "../../env/memory/memory-env.ts";
import { SCENARIOS } from "../../workload/scenarios.ts";
import type { Section } from "./section.ts";

const REPLACEMENTS_PER_SECOND = 15;
/** How long the churn continues after the first watch event has arrived at the longest lag. */
const STEADY_SECONDS = 20;

async function measureLatencies(
  lagSeconds: number,
  seconds: number,
): Promise<{ latenciesMs: number[]; writeCount: number }> {
  const clock = new VirtualClock();
  // Worker threads cannot follow a virtual clock.
  const env = new MemoryEnv({ apps: [2000] }, { clock, workers: 0 });
  const { fleet, recorder, driver } = env;
  await clock.until(env.start());
  await clock.advance(1000);
  const writesBefore = recorder.writeCount;
  env.network.setLag("EndpointSlice", lagSeconds * 1000);
  await clock.until(
    SCENARIOS.rolling({
      fleet,
      recorder,
      driver,
      clock,
      seconds,
      rate: REPLACEMENTS_PER_SECOND,
      timeoutMs: TIMEOUT_MS,
    }),
  );
  await clock.until(env.waitUntilObserved());
  await clock.advance(lagSeconds * 1000);
  await clock.until(env.finish());
  return {
    latenciesMs: recorder.takeSamples().flatMap(({ affectsTraffic, ms }) => (affectsTraffic ? ms : [])),
    writeCount: recorder.writeCount - writesBefore,
  };
}

export const lagSection: Section = {
  title: `Latency by the lag of the slice watch: 2,000 pods, ${REPLACEMENTS_PER_SECOND} replaced a second, idle time skipped (target: twice the p99 with no lag)`,
  async *measure(options) {
    const seconds = Math.max(...options.lag) + STEADY_SECONDS;
    await measureLatencies(0, STEADY_SECONDS);
    let baselineP99: number | undefined;
    for (const lagSeconds of options.lag) {
      const { latenciesMs, writeCount } = await measureLatencies(lagSeconds, seconds);
      const p99 = getPercentile(latenciesMs, 0.99);
      baselineP99 ??= p99;
      yield {
        "Lag s": lagSeconds,
        "p50 ms": getPercentile(latenciesMs, 0.5),
        "p99 ms": p99,
        "Longest ms": getPercentile(latenciesMs, 1),
        Changes: latenciesMs.length,
        Writes: writeCount,
        "p99 ratio": p99 / baselineP99,
      };
    }
  },
};
