import { type Command, Option } from "commander";
import type { ExplainFlags } from "./inspect-actions.ts";
import { addInspectFlags, createLiveOption, validateNameArgument } from "./inspect-flags.ts";

const POD_ARGUMENT = /^(?:po|pods?)\/(.+)$/s;

export function addExplainCommand(program: Command): void {
  const command = program
    .command("explain")
    .argument("[name]", "a Service, as NAME or NAMESPACE/NAME, or pod/NAME; by default every Service")
    .description("report why a Service or a pod gets no traffic, or which Services get none");
  addInspectFlags(command, "by default the context's, or with -f all")
    .addOption(createLiveOption("-w, --watch", "print the result again whenever it changes"))
    .addOption(
      new Option(
        "--fail-on <severity>",
        "exit with 1 if a Service gets no traffic, or has a cause of at least this severity",
      )
        .choices(["fault", "suspicion"])
        .conflicts("watch"),
    )
    .action(async (name: string | undefined, flags: ExplainFlags) => {
      validateNameArgument(name, flags);
      const [, pod] = POD_ARGUMENT.exec(name ?? "") ?? [];
      if (pod && flags.failOn) throw new Error("--fail-on has no effect on a pod");
      const actions = await import("./inspect-actions.ts");
      if (name === undefined) process.exitCode = await actions.runExplainAll(flags);
      else
        process.exitCode = await (pod
          ? actions.runExplainPod(pod, flags)
          : actions.runExplainService(name, flags));
    });
}
