import type { Command, Option } from "commander";

/** Rewrites the kubectl syntax that commander rejects: `-n=shop`, and flags before the subcommand. */
export function normalizeArgs(program: Command, args: readonly string[]): string[] {
  const end = args.includes("--") ? args.indexOf("--") : args.length;
  const words = args.flatMap((arg, i) =>
    i < end && /^-[a-zA-Z]=/.test(arg) ? [arg.slice(0, 2), arg.slice(3)] : arg,
  );
  const index = findCommandIndex(program, words);
  return index > 0 ? [words[index] as string, ...words.toSpliced(index, 1)] : words;
}

/**
 * Returns the index of the subcommand in `words`, or -1. Skips flag values, which may equal a command name.
 */
export function findCommandIndex(program: Command, words: readonly string[]): number {
  const options = program.commands.flatMap((command) => command.options);
  const index = words.findIndex(
    (word, i) => !word.startsWith("-") && !findOptionWithValue(options, words[i - 1]),
  );
  return program.commands.some((command) => command.name() === words[index]) ? index : -1;
}

/** Returns the option that `word` names, if it requires a value. */
export function findOptionWithValue(
  options: readonly Option[],
  word: string | undefined,
): Option | undefined {
  return word
    ? options.find(({ short, long, required }) => required && [short, long].includes(word))
    : undefined;
}
