import { ApiError } from "../../client/errors.ts";

type Labels = Readonly<Record<string, string>>;

const REQUIREMENT_PATTERN =
  /^(?:!\s*(?<absent>[\w./-]+)|(?<key>[\w./-]+)(?:\s*(?<sign>!=|==?)\s*(?<value>[\w.-]*)|\s+(?<set>in|notin)\s*\((?<values>[\w\s.,-]*)\))?)$/;

/**
 * Compiles a `compileLabelSelector` parameter. Independent of the controller's parser, so that tests can compare
 * them.
 */
export function compileLabelSelector(text = ""): (labels?: Labels) => boolean {
  const matchers = text.trim()
    ? text.split(/,(?![^(]*\))/).map((requirement) => compileRequirement(requirement.trim()))
    : [];
  return (labels = {}) => matchers.every((matches) => matches(labels));
}

function compileRequirement(requirement: string): (labels: Labels) => boolean {
  const parts = REQUIREMENT_PATTERN.exec(requirement)?.groups;
  if (!parts)
    throw new ApiError(400, "BadRequest", `unable to parse requirement: ${JSON.stringify(requirement)}`);
  const key = parts.absent ?? parts.key ?? "";
  const allowed = (parts.values ?? parts.value)?.split(",").map((value) => value.trim());
  const negated = parts.absent !== undefined || parts.sign === "!=" || parts.set === "notin";
  return (labels) =>
    negated !== (Object.hasOwn(labels, key) && (allowed?.includes(labels[key] ?? "") ?? true));
}
