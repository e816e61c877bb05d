import { Argument, type Command } from "commander";
import { findCommandIndex, findOptionWithValue } from "./normalize-args.ts";

/** Each script calls `slicekeeper __complete` for candidates, and completes file names if there are none. */
const SCRIPTS = {
  bash: `_slicekeeper() {
  mapfile -t COMPREPLY < <(slicekeeper __complete -- "\${COMP_WORDS[@]:1:COMP_CWORD}")
}
complete -o default -F _slicekeeper slicekeeper`,
  zsh: `_slicekeeper() {
  local -a found=(\${(f)"$(slicekeeper __complete -- "\${(@)words[2,CURRENT]}")"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _slicekeeper slicekeeper`,
  fish: `complete -c slicekeeper -a '(set -l word (commandline -ct); slicekeeper __complete -- (commandline -opc)[2..] "$word")'`,
};

export function addCompletionCommand(program: Command): void {
  program
    .command("completion")
    .addArgument(new Argument("<shell>").choices(Object.keys(SCRIPTS)))
    .description("print a script for your shell, as in: source <(slicekeeper completion bash)")
    .action((shell: keyof typeof SCRIPTS) => console.log(SCRIPTS[shell]));
  program
    .command("__complete", { hidden: true })
    .argument("[words...]")
    .action((words: string[]) => {
      const prefix = words.at(-1) ?? "";
      for (const word of getCandidates(program, words.slice(0, -1), prefix))
        if (word.startsWith(prefix)) console.log(word);
    });
}

function getCandidates(
  program: Command,
  previousWords: readonly string[],
  prefix: string,
): readonly string[] {
  const help = program.createHelp();
  const name = previousWords[findCommandIndex(program, previousWords)];
  const command = program.commands.find((subcommand) => subcommand.name() === name);
  const options = (command ? [command] : help.visibleCommands(program)).flatMap((subcommand) =>
    help.visibleOptions(subcommand),
  );
  const flag = findOptionWithValue(options, previousWords.at(-1));
  if (flag) return flag.argChoices ?? [];
  if (prefix.startsWith("-")) return [...new Set(options.flatMap(({ long }) => long ?? []))];
  return command
    ? (command.registeredArguments[0]?.argChoices ?? [])
    : help.visibleCommands(program).map((subcommand) => subcommand.name());
}
