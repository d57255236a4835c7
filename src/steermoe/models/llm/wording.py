"""The instruction with context, in the eleven languages of MLC-SLM and in Chinese. The wordings are model-written."""

from typing import NamedTuple


class Wording(NamedTuple):
    future: str
    keywords: str
    transcribe: str


WORDINGS = {
    "de": Wording("Später gesagt:", "Namen und Begriffe:", "Transkribiere die Aufnahme."),
    "en": Wording("What is said later:", "Names and terms:", "Transcribe the audio."),
    "es": Wording("Dicho después:", "Nombres y términos:", "Transcribe el audio."),
    "fr": Wording("Dit ensuite :", "Noms et termes :", "Transcris l'enregistrement."),
    "it": Wording("Detto dopo:", "Nomi e termini:", "Trascrivi l'audio."),
    "ja": Wording("後の発言：", "名前と用語：", "音声を書き起こしてください。"),
    "ko": Wording("뒤에서 한 말:", "이름과 용어:", "음성을 받아 적으세요."),
    "pt": Wording("Dito depois:", "Nomes e termos:", "Transcreva o áudio."),
    "ru": Wording("Сказано позже:", "Имена и термины:", "Запиши речь текстом."),
    "th": Wording("พูดหลังจากนี้:", "ชื่อและคำศัพท์:", "ถอดเสียงเป็นข้อความ"),
    "vi": Wording("Nói sau đó:", "Tên và thuật ngữ:", "Hãy chép lại đoạn âm thanh."),
    "zh": Wording("下文：", "名称和术语：", "请转写这段音频。"),
}
