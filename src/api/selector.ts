import { getOwnValue } from "./labels.ts";
import type { StringMap } from "./protobuf/messages.ts";

export interface Requirement {
  readonly key: string;
  readonly operator: "in" | "notin" | "exists" | "absent" | ">" | "<";
  readonly values: readonly string[];
}

export interface Selector {
  /** The selector in the API's syntax. Selectors with equal `text` select the same pods. */
  readonly text: string;
  /** In a pod selector, at least one has the operator `in`, which the label index needs for its lookup. */
  readonly requirements: readonly Requirement[];
}

export const MAX_SELECTOR_LENGTH = 16_384;

const NAME_PATTERN = /^[a-z0-9]([\w.-]{0,61}[a-z0-9])?$/i;
const PREFIX_PATTERN = /^(?=.{1,253}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$/;
const INTEGER_PATTERN = /^\d+$/;
const TERM_PATTERN =
  /^(?:(!?)\s*([^\s!=<>()]+)|([^\s!=<>()]+)(?:\s*(==?|!=|<|>)\s*(\S*)|\s+(in|notin)\s*\(([^()]*)\)))$/;

/** Converts a Service's `spec.selector`. Returns undefined if `labels` is empty. */
export function buildSelector(labels: StringMap): Selector | undefined {
  const pairs = Object.entries(labels);
  if (pairs.length === 0) return undefined;
  return {
    text: pairs.map(([key, value]) => `${key}=${value}`).join(","),
    requirements: pairs.map(([key, value]) => ({ key, operator: "in", values: [value] })),
  };
}

/** Parses a pod selector, which needs an "=" or "in" term. Throws an error that names the invalid term. */
export function parseSelector(source: string): Selector {
  const selector = parseTerms(source);
  if (!selector.requirements.some(({ operator }) => operator === "in")) {
    throw new Error('the selector needs at least one "=" or "in" term');
  }
  return selector;
}

/** Parses kubectl's selector syntax, with no restriction on the operators. */
export function parseTerms(source: string): Selector {
  if (source.length > MAX_SELECTOR_LENGTH) {
    throw new Error(`the selector is longer than ${MAX_SELECTOR_LENGTH} characters`);
  }
  const text = source.replace(/\s+/g, " ").trim();
  return { text, requirements: text === "" ? [] : splitTerms(text).map(parseTerm) };
}

export function matchesSelector(selector: Selector, labels: StringMap): boolean {
  return selector.requirements.every((requirement) => matchesRequirement(requirement, labels));
}

export function matchesRequirement({ key, operator, values }: Requirement, labels: StringMap): boolean {
  const value = getOwnValue(labels, key);
  if (value === undefined) return operator === "absent" || operator === "notin";
  switch (operator) {
    case "in":
      return values.includes(value);
    case "notin":
      return !values.includes(value);
    case "exists":
      return true;
    case "absent":
      return false;
    default: {
      if (!INTEGER_PATTERN.test(value)) return false;
      const difference = BigInt(value) - BigInt(values[0] ?? 0);
      return operator === ">" ? difference > 0 : difference < 0;
    }
  }
}

/** Splits at the commas that are outside parentheses. */
function splitTerms(text: string): string[] {
  const terms: string[] = [];
  let isInParentheses = false;
  for (const part of text.split(",")) {
    terms.push(isInParentheses ? `${terms.pop()},${part}` : part);
    isInParentheses = !part.includes(")") && (isInParentheses || part.includes("("));
  }
  return terms.map((term) => term.trim());
}

function parseTerm(term: string): Requirement {
  const fail = (cause: string): never => {
    throw new Error(`the term ${JSON.stringify(term.slice(0, 100))} ${cause}`);
  };
  const [, negation, bareKey, comparedKey, comparison, value = "", setOperator, list] =
    TERM_PATTERN.exec(term) ?? fail("is not of the form key, !key, key=value, key!=value or key in (a,b)");
  const key = bareKey ?? comparedKey ?? "";
  if (!isLabelKey(key)) fail("has an invalid label key");
  if (bareKey !== undefined) return { key, operator: negation ? "absent" : "exists", values: [] };

  const values = (list?.split(",") ?? [value]).map((item) => item.trim());
  if (values.some((item) => item !== "" && !NAME_PATTERN.test(item))) fail("has an invalid label value");
  if (comparison === "<" || comparison === ">") {
    return INTEGER_PATTERN.test(value) ? { key, operator: comparison, values } : fail("needs an integer");
  }
  return { key, operator: comparison === "!=" || setOperator === "notin" ? "notin" : "in", values };
}

function isLabelKey(key: string): boolean {
  const slash = key.indexOf("/");
  return NAME_PATTERN.test(key.slice(slash + 1)) && (slash < 0 || PREFIX_PATTERN.test(key.slice(0, slash)));
}
