# A model like the shipped `whisper`; its card has the data. `steer` wants a GPU, and two cores can do the other stages.
#
#   steermoe train whisper --train librispeech.jsonl --train mandarin.jsonl \
#       --train multilingual.jsonl --train sounds.jsonl run.workers=12
model:
  encoder: openai/whisper-small
  llm: ibm-granite/granite-4.0-350m
  experts: 64
  tail: 2.0
  lead: 0.25
  # One narrow audio token a second is cheap to train and enough for sounds, but not for words.
  pool: 50
  rank: 32
token_scale: 25
language_probe: 120
data:
  holdout: 0.08
  sounds: true
  crops: 600
  balance: 0.3
  wordings:
    What is making this sound?:
      - What is this sound?
      - What sound is this?
      - What do you hear?
      - What can you hear in this recording?
      - What is that noise?
      - Name the sound.
      - Identify the sound in the clip.
      - Describe the audio.
      - Describe this sound in a few words.
      - What is the source of this noise?
      - Which sound was recorded here?
      - What am I listening to?
      - What's going on in this audio?
      - Tell me what this is.
      - Classify this recording.
      - What kind of sound is it?
      - Can you tell what made that?
      - what is it
      - Give this clip a label.
      - Listen and say what is happening.
      - What produces the noise in the background?
      - Please tell me which animal, machine or event this is.
      - I recorded this yesterday. Any idea what it could be?
      - How would you caption this?
  questions:
    - What is this about?
    - Summarise this in one sentence.
    - Summarize what was said.
    - What did the speaker say?
    - Repeat the words exactly.
    - Who is mentioned?
    - Which places are mentioned, if any?
    - Are any numbers mentioned? Which?
    - What is the main topic? Answer in a few words.
    - What happens? Answer briefly.
    - When does this take place?
    - Where does this happen?
    - Why? Explain briefly.
    - How does the speaker feel?
    - Is this a question or a statement?
    - Is the tone positive or negative?
    - What language is this?
    - Translate this into English.
    - Translate it into French.
    - Say it in simpler words.
    - List three keywords.
    - Give it a short title.
    - What is the first word?
    - Which animal is mentioned?
    - What object is being talked about?
    - Does the speaker mention the weather?
    - What colour is mentioned?
    - How many people are involved?
    - What should I reply?
    - What do you hear?
    - What is making this sound?
    - What is in this recording?
    - What is said about "{word}"?
    - Does the speaker say "{word}"?
    - Which word comes after "{word}"?
    - What does {word} refer to here?
    - Who or what is linked to {word}? Answer in a few words.
    - 这段话说的是什么？
    - Worum geht es?
    - ¿De qué se habla?
augment:
  join: 0.15
  pause: 0.25
  excerpt: 0.5
  speed: 0.6
  reverb: 0.15
  noise: 0.35
  telephone: 0.15
  gain: 0.4
  silence: 0.02
stages:
  steer:
    losses: {head: 0.5, window: 1, features: 1}
    lr: {vectors: 5e-2, scales: 2e-3, router: 4e-3}
    steps: 615
    batch_seconds: 220
  read:
    losses: {llm: 0.2, answer: 1, distill: 1}
    lr: {vectors: 0, router: 0, reduction: 0, projection: 8e-2}
    probe: 130
    answers: 0.7
    augment: {join: 0.05, pause: 0.05, excerpt: 0.15, speed: 0.15, reverb: 0.03, noise: 0.08, telephone: 0.03, gain: 0.1}
    steps: 200
    batch_seconds: 42
    clip: 0.1
  # A sound's transcript is empty, and `read` leaves the LLM apt to answer questions about it with nothing too.
  answer:
    losses: {answer: 1, distill: 0.5}
    lr: {vectors: 0, router: 0, reduction: 0, projection: 6e-2}
    answers: 0.85
    augment: {join: 0.08, pause: 0.15, excerpt: 0.4, speed: 0.5, reverb: 0.15, noise: 0.2, telephone: 0.1, gain: 0.3}
    steps: 90
    batch_seconds: 42
    clip: 0.1
