import type { Command } from "commander";
import { FLAGS } from "../controller/options/flags.ts";
import { parseDuration, parseOption } from "../controller/options/parsers.ts";
import type { InspectFlags } from "./inspect-actions.ts";
import { addInspectFlags, createLiveOption, validateNameArgument } from "./inspect-flags.ts";

interface CheckFlags extends InspectFlags {
  readonly wait: string;
  readonly controllers: string;
  readonly mirroringMaxEndpointsPerSubset: string;
}

const { controllers, mirroringMaxEndpointsPerSubset: maxEndpointsFlag } = FLAGS;
const MIRRORING_CONTROLLER = "endpointslice-mirroring-controller";

export function addCheckCommand(program: Command): void {
  const command = program
    .command("check")
    .argument("[service]", "only this Service: NAME, or NAMESPACE/NAME")
    .description("compare the published endpoints with the desired state; exit 1 on differences");
  addInspectFlags(command, "by default all, or for one Service the context's")
    .addOption(
      createLiveOption(
        "--wait <duration>",
        "how long a difference must persist before it is reported",
      ).default("10s"),
    )
    .option(
      controllers.usage,
      `the controllers whose objects are checked: ${controllers.help}`,
      controllers.defaultValue,
    )
    .option(maxEndpointsFlag.usage, maxEndpointsFlag.help, maxEndpointsFlag.defaultValue)
    .action(async (service: string | undefined, flags: CheckFlags) => {
      validateNameArgument(service, flags);
      const options = {
        ...flags,
        service,
        wait: parseOption("--wait", parseDuration, flags.wait),
        controllers: parseOption("--controllers", controllers.parse, flags.controllers),
        mirroringMaxEndpointsPerSubset: parseOption(
          "--mirroring-max-endpoints-per-subset",
          maxEndpointsFlag.parse,
          flags.mirroringMaxEndpointsPerSubset,
        ),
      };
      if (
        command.getOptionValueSource("mirroringMaxEndpointsPerSubset") === "cli" &&
        !options.controllers.includes(MIRRORING_CONTROLLER)
      )
        throw new Error(`--mirroring-max-endpoints-per-subset has no effect without ${MIRRORING_CONTROLLER}`);
      process.exitCode = await (await import("./inspect-actions.ts")).runCheck(options);
    });
}
