import { InvalidArgumentError, Option } from "commander";

export function parsePositiveNumber(text: string): number {
  const value = Number(text);
  if (!(value > 0 && Number.isFinite(value))) throw new InvalidArgumentError("Expected a number above 0.");
  return value;
}

export function parseNonNegativeInteger(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError("Expected a non-negative integer.");
  return Number(text);
}

export function createEnumParser<Name extends string>(names: readonly Name[]): (text: string) => Name {
  return (text) => {
    const name = names.find((candidate) => candidate === text);
    if (!name) throw new InvalidArgumentError(`Expected one of ${names.join(", ")}.`);
    return name;
  };
}

/** Builds an option whose value is a comma-separated list. `parse` converts each item. */
export function createListOption<T>(
  flag: string,
  help: string,
  parse: (item: string) => T,
  defaultValue: string,
): Option {
  const parseAll = (text: string): T[] => (text ? text.split(",").map((item) => parse(item)) : []);
  return new Option(`${flag} <list>`, help)
    .argParser(parseAll)
    .default(parseAll(defaultValue), defaultValue || "none");
}

/** Builds a repeatable option whose values are forwarded to another program. */
export function createPassthroughOption(flag: string, help: string): Option {
  return new Option(`${flag} <arg>`, `${help}; repeatable`)
    .argParser((arg, previous: string[]) => [...previous, arg])
    .default([], "none");
}
