// The box that sends a message. Its answer is shown as any other request's is.

/** `onSending` is called as a message goes, and `onStarted` as its answer begins. */
export function setUpComposer({ onSending, onStarted }) {
  const form = document.getElementById("composer");
  const message = document.getElementById("message");
  const button = document.getElementById("send");

  message.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (message.value.trim()) form.requestSubmit();
  });

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const text = message.value;
    const model = document.getElementById("model").value;
    // Emptied at once, so a second Enter has nothing to send, and what is typed next is left alone.
    message.value = "";
    if (document.activeElement === button) message.focus();
    const body = JSON.stringify({
      model,
      messages: [{ role: "user", content: text }],
      stream: true,
    });
    const sending = fetch("chat", { method: "POST", body }).catch(() => null);
    onSending();
    const response = await sending;
    if (!response?.ok) message.value = [text, message.value].filter(Boolean).join("\n");
    if (!response) return;
    onStarted();
    // To stop reading would cancel the request. If the stream breaks, its row says so.
    await response.body.pipeTo(new WritableStream()).catch(() => {});
  });
}
