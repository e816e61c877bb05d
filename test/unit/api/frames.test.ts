import fc from "fast-check";
import { expect, test } from "vitest";
import {
  createEnvelopeEncoder,
  readList,
  readWatchEvent,
  unwrap,
} from "../../../src/api/protobuf/envelope.ts";
import { FrameReader } from "../../../src/api/protobuf/frames.ts";
import { encodeFrame, encodeListBody } from "../../support/faults/stub-server.ts";

const RUN_OPTIONS = { seed: 2024, numRuns: 300 };
const MAX_FRAME_BYTES = 1000;

const arbitraryBytes = (constraints) =>
  fc.uint8Array({ size: "max", ...constraints }).map((array) => Buffer.from(array));
const payloads = fc.array(fc.oneof(arbitraryBytes({ maxLength: 3 }), arbitraryBytes({ maxLength: 300 })), {
  minLength: 1,
});
const chunkSizes = fc.array(fc.oneof(fc.integer({ min: 1, max: 5 }), fc.integer({ min: 1, max: 700 })), {
  minLength: 1,
});

function readFrames(stream, sizes) {
  const frames = [];
  const reader = new FrameReader(MAX_FRAME_BYTES, (frame) => frames.push(Buffer.from(frame)));
  for (let offset = 0, chunkIndex = 0; offset < stream.length; chunkIndex++) {
    const start = offset;
    offset += sizes[chunkIndex % sizes.length];
    reader.push(stream.subarray(start, offset));
  }
  return { frames, end: () => reader.end() };
}

test("frames are complete and in order for any chunking of the stream", () => {
  const property = fc.property(payloads, chunkSizes, (sent, sizes) => {
    const { frames, end } = readFrames(Buffer.concat(sent.map(encodeFrame)), sizes);
    end();
    expect(frames).toEqual(sent);
  });
  fc.assert(property, RUN_OPTIONS);
});

test("a stream truncated inside a frame yields the preceding frames, then an error", () => {
  const property = fc.property(payloads, chunkSizes, fc.nat(), (sent, sizes, cut) => {
    const stream = Buffer.concat(sent.map(encodeFrame));
    const lostByteCount = 1 + (cut % (sent.at(-1).length + 3));
    const { frames, end } = readFrames(stream.subarray(0, -lostByteCount), sizes);
    expect(frames).toEqual(sent.slice(0, -1));
    expect(end).toThrow("in the middle of a frame");
  });
  fc.assert(property, RUN_OPTIONS);
});

test("a frame over the size limit is rejected from its header alone", () => {
  const property = fc.property(
    fc.integer({ min: MAX_FRAME_BYTES + 1, max: 2 ** 32 - 1 }),
    chunkSizes,
    (length, sizes) => {
      const header = Buffer.alloc(4);
      header.writeUInt32BE(length);
      expect(() => readFrames(header, sizes)).toThrow(`over the limit of ${MAX_FRAME_BYTES}`);
    },
  );
  fc.assert(property, RUN_OPTIONS);
  expect(readFrames(encodeFrame(Buffer.alloc(MAX_FRAME_BYTES)), [7]).frames).toHaveLength(1);
});

test("a frame within one chunk is not copied", () => {
  const chunk = encodeFrame(Buffer.from("before"));
  const frames = [];
  new FrameReader(MAX_FRAME_BYTES, (frame) => frames.push(frame)).push(chunk);
  chunk.write("behind", 4);
  expect(frames.map(String)).toEqual(["behind"]);
});

test.each([1, 127, 128, 16_383, 16_384, 2 ** 21])(
  "an envelope round-trips a message of %i bytes",
  (length) => {
    const message = Buffer.alloc(length, "abc");
    const { kind, raw } = unwrap(createEnvelopeEncoder("v1", "Pod")(message));
    expect([kind, message.equals(raw)]).toEqual(["Pod", true]);
  },
);

test("no prefix of a list decodes as a shorter list", () => {
  const property = fc.property(payloads, fc.nat(), (items, cut) => {
    const body = encodeListBody(items);
    expect(readList("Pod", body).items).toHaveLength(items.length);
    expect(() => readList("Pod", body.subarray(0, cut % body.length))).toThrow(/^the response /);
  });
  fc.assert(property, RUN_OPTIONS);
});

test("random bytes are rejected with a descriptive error", () => {
  const property = fc.property(arbitraryBytes({ maxLength: 40 }), (randomBytes) => {
    expect(() => readList("Pod", Buffer.concat([Buffer.from("k8s\0"), randomBytes]))).toThrow(
      /^the response /,
    );
    expect(() => unwrap(readWatchEvent(randomBytes).body)).toThrow(/^(the response|a watch event) /);
  });
  fc.assert(property, RUN_OPTIONS);
});
