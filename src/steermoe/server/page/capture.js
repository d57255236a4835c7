// Runs on the audio thread, and posts the microphone's samples in 16 bits, a tenth of a second at a time.
registerProcessor(
  "capture",
  class extends AudioWorkletProcessor {
    samples = [];

    process([[channel = []]]) {
      for (const sample of channel) this.samples.push(Math.max(-1, Math.min(1, sample)) * 32767);
      if (this.samples.length >= sampleRate / 10) this.port.postMessage(Int16Array.from(this.samples.splice(0)));
      return true;
    }
  },
);
