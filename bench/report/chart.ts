import { init } from "echarts";
import { getMedian, groupBy } from "./stats.ts";
import { formatNumber } from "./table.ts";

export interface Point {
  readonly series: string;
  readonly x: number;
  readonly y: number;
}

export interface Chart {
  readonly title: string;
  readonly subtitle: string;
  readonly x: string;
  readonly y: string;
  /** "value" is a linear axis, which can show zero. */
  readonly xScale: "log" | "value";
  readonly yScale: "log" | "value";
  /** Points that share a series and an x are drawn as their median. */
  readonly points: readonly Point[];
}

/** The Okabe-Ito palette, which is colour-blind safe. Each colour is paired with a distinct marker. */
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
const MARKERS = ["circle", "rect", "triangle", "diamond", "emptyCircle", "emptyRect"];

export function renderSvg({ title, subtitle, x, y, xScale, yScale, points }: Chart): string {
  const buildAxis = (name: string, type: string, nameGap: number) => ({
    type,
    name,
    nameGap,
    nameLocation: "middle",
    axisLabel: { formatter: formatNumber },
  });
  const series = [...groupBy(points, (point) => point.series)].map(([name, seriesPoints], index) => ({
    name,
    type: "line",
    symbol: MARKERS[index % MARKERS.length],
    symbolSize: 9,
    data: [...groupBy(seriesPoints, (point) => String(point.x))]
      .map(([xValue, samples]) => [Number(xValue), getMedian(samples.map((point) => point.y))] as const)
      .sort(([a], [b]) => a - b),
  }));
  const chart = init(null, null, { renderer: "svg", ssr: true, width: 720, height: 420 });
  chart.setOption({
    animation: false,
    // An opaque background keeps the chart legible on a dark page.
    backgroundColor: "#fff",
    color: COLOURS,
    title: { text: title, subtext: subtitle, left: "center", top: 10 },
    legend: { bottom: 8, itemGap: 28 },
    grid: { top: 76, left: 80, right: 36, bottom: 92 },
    xAxis: buildAxis(x, xScale, 28),
    yAxis: buildAxis(y, yScale, 56),
    series,
  });
  const svg = chart.renderToSVGString();
  chart.dispose();
  return svg;
}
