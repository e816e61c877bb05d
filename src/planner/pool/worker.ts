import { move } from "piscina";
import { runPackedJob } from "./serialization.ts";

export default function handleJob(job: ArrayBuffer): unknown {
  return move(runPackedJob(job));
}
