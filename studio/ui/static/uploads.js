// Gradio's own upload keeps only base names and does not open dropped folders, which would mix up
// input/1.png and target/1.png. So files go to its upload route from here, and their paths beside them.

const BATCH_FILES = 100;
const BATCH_BYTES = 64e6;

async function filesUnder(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [[entry.fullPath.replace(/^\//, ""), file]];
  }
  const reader = entry.createReader();
  const found = [];
  for (;;) {
    // A reader hands over a folder a hundred entries at a time.
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!entries.length) return found.flat();
    found.push(...(await Promise.all(entries.filter((child) => !child.name.startsWith(".")).map(filesUnder))));
  }
}

async function droppedFiles(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry?.()).filter(Boolean);
  if (!entries.length) return [...transfer.files].map((file) => [file.name, file]);
  return (await Promise.all(entries.map(filesUnder))).flat();
}

function post(batch, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const form = new FormData();
    batch.forEach(([, file]) => form.append("files", file, "upload"));
    const request = new XMLHttpRequest();
    request.open("POST", "/gradio_api/upload");
    request.upload.onprogress = (event) => onProgress(event.loaded);
    request.onload = () => (request.status === 200 ? resolve(JSON.parse(request.responseText)) : request.onerror());
    request.onerror = () => reject(new Error("The upload failed. Check that the studio is running and that its disk has room."));
    signal.onabort = () => (request.abort(), reject(new Error("Cancelled. Nothing was changed.")));
    request.send(form);
  });
}

// Resolves to [name, path on the server] for each file.
async function send(files, onProgress, signal) {
  const total = files.reduce((sum, [, file]) => sum + file.size, 0) || 1;
  const sent = [];
  let done = 0;
  while (sent.length < files.length) {
    const batch = [];
    let size = 0;
    while (sent.length + batch.length < files.length && batch.length < BATCH_FILES && size < BATCH_BYTES) {
      batch.push(files[sent.length + batch.length]);
      size += batch.at(-1)[1].size;
    }
    const paths = await post(batch, (loaded) => onProgress(Math.min(1, (done + loaded) / total)), signal);
    sent.push(...batch.map(([name], index) => [name, paths[index]]));
    done += size;
  }
  return sent;
}
