// Runs a seeded export of base.onnx in onnxruntime-web. Usage: node run.mjs MODEL.onnx SEED
import { readFile } from "node:fs/promises";
import * as ort from "onnxruntime-web";

const [path, seed] = process.argv.slice(2);
const session = await ort.InferenceSession.create(await readFile(path));
const { logits } = await session.run({
  pixels: new ort.Tensor("float32", new Float32Array(64).fill(0.5), [1, 64]),
  duac_seed: new ort.Tensor("int32", Int32Array.of(Number(seed), 0), [2]),
});
console.log(JSON.stringify([...logits.data]));
