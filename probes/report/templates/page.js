// What the whole page needs: copying, links into folded parts, and print. Text is only ever set as textContent.

function add(parent, tag, className = "", textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}

function addCopyButton(parent, label, text) {
  if (!navigator.clipboard) return; // a page that is served over plain http has none
  const button = add(parent, "button", "copy", label);
  button.onclick = async () => {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 1500);
  };
}

function revealTarget() {
  const target = document.getElementById(location.hash.slice(1));
  const folded = target?.closest("details");
  if (folded) folded.open = true;
  target?.scrollIntoView();
}

let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = [...document.querySelectorAll("details:not([open])")];
  for (const details of openedForPrint) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of openedForPrint) details.open = false;
});
addEventListener("hashchange", revealTarget);
addEventListener("DOMContentLoaded", () => {
  for (const command of document.querySelectorAll("pre.command")) addCopyButton(command.parentNode, "Copy", command.textContent);
  revealTarget();
});
