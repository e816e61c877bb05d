import { isIP } from "node:net";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { canonicalizeIp, isPublishable } from "../../../src/api/address.ts";
import { isSameMap, patchMap } from "../../../src/api/labels.ts";
import { parseMilliValue } from "../../../src/api/quantity.ts";
import { MAX_SELECTOR_LENGTH, matchesSelector, parseSelector } from "../../../src/api/selector.ts";
import { resolveOptions } from "../../../src/controller/options/flags.ts";
import { parseDuration } from "../../../src/controller/options/parsers.ts";

const assertProperty = (property) => fc.assert(property, { seed: 1, numRuns: 500 });
const arbitraryText = (...tokens) =>
  fc.array(fc.constantFrom(...tokens), { maxLength: 12 }).map((parts) => parts.join(""));

describe("addresses", () => {
  test.each([
    ["010.001.1.1", "10.1.1.1"],
    ["FD00:0::0001", "fd00::1"],
    ["fd00::00001", "fd00::1"],
    ["::ffff:10.2.2.2", "10.2.2.2"],
    ["::ffff:010.2.2.2", "10.2.2.2"],
    ["64:ff9b::1.2.3.4", "64:ff9b::102:304"],
    ["1:0:0:2:0:0:0:3", "1:0:0:2::3"],
    ["10.0.0.256", ""],
    ["10.0.0", ""],
    ["fe80::1%eth0", ""],
    ["::1]/[", ""],
    ["", ""],
  ])("%j is %j", (text, ip) => expect(canonicalizeIp(text)).toBe(ip));

  test.each(["0.0.0.0", "127.0.0.3", "169.254.1.1", "224.0.0.9", "::", "::1", "febf::1", "ff12::1"])(
    "%s is not publishable",
    (ip) => expect(isPublishable(ip)).toBe(false),
  );
  test.each(["0.0.0.1", "224.0.1.1", "::11", "fec0::1", "fe8::1", "ff05::1"])("%s is publishable", (ip) =>
    expect(isPublishable(ip)).toBe(true),
  );

  test("any text yields an empty string or a valid address in canonical form", () =>
    assertProperty(
      fc.property(
        fc.oneof(fc.ipV6(), fc.ipV4Extended(), arbitraryText(":", "::", ".", "0", "1", "ffff", "256", "g")),
        (text) => {
          const ip = canonicalizeIp(text);
          if (isIP(text)) expect(ip).not.toBe("");
          if (ip !== "") expect([isIP(ip) > 0, canonicalizeIp(ip)]).toEqual([true, ip]);
        },
      ),
    ));
});

describe("quantities", () => {
  test.each([
    ["4", 4000],
    ["3920m", 3920],
    ["0.07", 70],
    ["1500u", 2],
    ["1e2", 100_000],
    ["2k", 2_000_000],
    ["1Ki", 1_024_000],
    ["-1", 0],
    ["four", 0],
    ["1e999", 0],
  ])("%s is %d thousandths", (text, milli) => expect(parseMilliValue(text)).toBe(milli));

  test("cores and millicores agree", () =>
    assertProperty(
      fc.property(
        fc.nat(1e7),
        (n) => parseMilliValue((n / 1000).toFixed(3)) === n && parseMilliValue(`${n}m`) === n,
      ),
    ));

  test("any text yields a non-negative integer", () =>
    assertProperty(
      fc.property(
        arbitraryText("1", "9", ".", "e", "E", "-", "+", "m", "Ki"),
        (text) => Number.isInteger(parseMilliValue(text)) && parseMilliValue(text) >= 0,
      ),
    ));
});

describe("durations", () => {
  test("the components are summed", () =>
    assertProperty(
      fc.property(
        fc.nat(99),
        fc.nat(99),
        fc.nat(999),
        (h, s, ms) => parseDuration(`${h}h${s}.5s${ms}ms`) === h * 36e5 + s * 1000 + 500 + ms,
      ),
    ));

  test.each(["", "5", "1d", "-1s", "1s ", "s", "1.2.3s", "241h"])("%j is rejected", (text) =>
    expect(() => parseDuration(text)).toThrow("expected a duration"),
  );

  test("any text yields a duration or the duration error", () =>
    assertProperty(
      fc.property(arbitraryText("1", "0", ".", "m", "s", "h", "-", " "), (text) => {
        try {
          return parseDuration(text) >= 0;
        } catch (error) {
          return error.message.startsWith("expected a duration");
        }
      }),
    ));
});

describe("selectors", () => {
  const key = fc.constantFrom("app", "in", "constructor", "example.com/tier");
  const value = fc.constantFrom("a", "b", "", "7", "notin");
  const space = fc.constantFrom("", " ", "\t\r\n");
  const values = fc.array(value, { minLength: 1, maxLength: 3 });
  /** Generates a term's text and a predicate on the value of its label. */
  const term = fc.tuple(key, value, values, space, fc.nat(7)).map(([k, v, vs, _, form]) => {
    const [text, matches] = [
      [`${k}${_}=${_}${v}`, (actual) => actual === v],
      [`${k}${_}==${_}${v}`, (actual) => actual === v],
      [`${k}${_}!=${_}${v}`, (actual) => actual !== v],
      [`${k} in${_}(${vs.join(`,${_}`)})`, (actual) => vs.includes(actual)],
      [`${k} notin${_}(${_}${vs})`, (actual) => !vs.includes(actual)],
      [k, (actual) => actual !== undefined],
      [`!${_}${k}`, (actual) => actual === undefined],
      [`${k}${_}>${_}6`, (actual) => actual === "7"],
    ][form];
    return { key: k, text: `${_}${text}${_}`, matches };
  });

  test("a selector matches if and only if all its terms match", () =>
    assertProperty(
      fc.property(fc.array(term, { maxLength: 3 }), fc.array(fc.tuple(key, value)), (terms, pairs) => {
        const selector = parseSelector(["on=yes", ...terms.map(({ text }) => text)].join());
        const labels = new Map([...pairs, ["on", "yes"]]);
        return (
          matchesSelector(selector, Object.fromEntries(labels)) ===
          terms.every((term) => term.matches(labels.get(term.key)))
        );
      }),
    ));

  test("no text selects a pod without labels", () =>
    assertProperty(
      fc.property(
        arbitraryText("a", "b", "=", "!", ",", "(", ")", " ", " in ", " notin ", ">", "1"),
        (text) => {
          try {
            return !matchesSelector(parseSelector(text), {});
          } catch (error) {
            return /^the (term|selector) /.test(error.message);
          }
        },
      ),
    ));

  test.each([
    ["", "at least one"],
    ["!draining,app", "at least one"],
    ["app=web,", 'the term ""'],
    ["app in (a", "is not of the form"],
    ["app=a b", "is not of the form"],
    ["-app=web", "invalid label key"],
    ["app=-web", "invalid label value"],
    ["app=web,age>old", "needs an integer"],
  ])("%j is rejected", (text, cause) => expect(() => parseSelector(text)).toThrow(cause));

  test("a selector over the length limit is rejected", () =>
    expect(() => parseSelector(`a in (${"b,".repeat(MAX_SELECTOR_LENGTH)})`)).toThrow("longer than"));

  test("__proto__ is an ordinary label key", () => {
    const labels = JSON.parse('{"__proto__": "x"}');
    expect(Object.entries(patchMap(labels, { a: "b" }))).toEqual([
      ["__proto__", "x"],
      ["a", "b"],
    ]);
    expect([isSameMap(labels, { ...labels }), isSameMap(labels, { toString: "x" })]).toEqual([true, false]);
  });
});

describe("options", () => {
  test("--controllers is parsed as in kube-controller-manager", () => {
    expect(resolveOptions({ controllers: "*,-endpoint" }).controllers).toEqual([
      "endpointslice-controller",
      "endpointslice-mirroring-controller",
    ]);
  });

  test.each([
    [{ controllers: ["deployment-controller"] }, "invalid controllers"],
    [{ shard: "3/3" }, "I from 0 to N-1"],
    [{ maxEndpointsPerSlice: 1001 }, "from 1 to 1000"],
    [{ renewDeadline: "10s" }, "leaseDuration (6s) > renewDeadline (10s)"],
    [{ leaderElect: false }, "unknown option leaderElect"],
    [{ namespace: "a", shard: "0/2" }, "exclude each other"],
    [{ writeBudget: "lots" }, "a quantity"],
  ])("%j is rejected", (options, cause) => expect(() => resolveOptions(options)).toThrow(cause));
});
