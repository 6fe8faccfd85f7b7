// A single-page shop. SITES, which the page sets, maps each service's name to its origin.
const view = document.querySelector("main");
const visitor = localStorage.visitor ??= crypto.randomUUID();
let session = sessionStorage.session, previous = document.referrer;

async function api(path, body) {
  const headers = {"Content-Type": "application/json", ...(session && {Authorization: `Bearer ${session}`})};
  const options = body ? {method: "POST", body: JSON.stringify(body)} : {};
  return (await fetch(SITES.api + path, {headers, ...options})).json();
}

function track(event, properties = {}) {
  const page = {dl: location.href, dt: document.title, dr: previous, cid: visitor, en: event};
  new Image().src = `${SITES.stats}/collect?${new URLSearchParams(page)}`;
  navigator.sendBeacon(`${SITES.stats}/batch`, JSON.stringify({...page, properties, agent: navigator.userAgent}));
  const packed = btoa(JSON.stringify({event, properties, url: location.href}));
  fetch(`${SITES.stats}/e`, {method: "POST", mode: "no-cors", body: new URLSearchParams({data: packed})});
}

function show(path, title, html) {
  history.pushState(null, "", path);
  document.title = `${title} | Harbour Outfitters`;
  view.innerHTML = html;
  track("page_view");
  previous = location.href;
}

function list(path, title, products) {
  show(path, title, products.map(product => `<button class=product onclick="open_product('${product.slug}')">
    <img src="${SITES.cdn}/resize?w=200&url=${encodeURIComponent(product.image)}">${product.name}</button>`).join(""));
}

async function search(query) {
  const body = JSON.stringify({query, key: SITES.searchKey});
  const {hits} = await (await fetch(`${SITES.search}/indexes/products`, {method: "POST", body})).json();
  list(`/search?q=${encodeURIComponent(query)}`, `Results for ${query}`, hits);
}

async function open_product(slug) {
  const product = window.product = await api(`/products/${slug}`);
  show(`/products/${slug}`, product.name, `<h1>${product.name}</h1><img src="${SITES.cdn}/p/${slug}.png">
    <p>${product.description}</p><button id=add onclick="add()">Add to basket</button>`);
  track("view_item", {id: product.id, name: product.name, category: product.category});
}

async function add() {
  window.basket = await api("/basket", {id: product.id, name: product.name});
  track("add_to_cart", {basket: basket.id, name: product.name});
  view.insertAdjacentHTML("beforeend", '<button id=checkout onclick="checkout()">Check out</button>');
}

async function checkout() {
  const {secret} = await api("/payment-intents", {basket: basket.id});
  const frame = `${SITES.pay}/frame?${new URLSearchParams({secret, parent: location.origin})}`;
  show(`/checkout/${basket.id}`, "Checkout", `<input id=email><input id=address><iframe src="${frame}"></iframe>`);
}

addEventListener("message", async ({data}) => {
  const order = await api("/orders", {payment: data.payment, email: email.value, address: address.value});
  show(`/orders/${order.id}`, "Thank you for your order", `<h1 id=done>Order ${order.number}</h1>
    <p>${order.address}</p><a id=parcel href="${order.tracking}">Follow the parcel</a>`);
  track("purchase", {order: order.number, items: [product.name]});
});

function chat(text) {
  const socket = new WebSocket(SITES.chat.replace("http", "ws"));
  socket.onopen = () => socket.send(JSON.stringify({page: location.href, title: document.title, text}));
  socket.onmessage = ({data}) => view.insertAdjacentHTML("beforeend", `<p id=reply>${JSON.parse(data).text}</p>`);
}

function sign_in() {
  const query = {client_id: "harbour-web", redirect_uri: `${location.origin}/callback`, state: crypto.randomUUID()};
  location = `${SITES.sso}/authorize?${new URLSearchParams(query)}`;
}

(async () => {
  const code = new URLSearchParams(location.search).get("code");
  if (code) {
    const answer = await fetch(`${SITES.sso}/token`, {method: "POST", body: new URLSearchParams({code})});
    session = sessionStorage.session = (await answer.json()).access_token;
    document.querySelector("header").insertAdjacentHTML("beforeend", `<b id=me>${(await api("/me")).email}</b>`);
  }
  list("/", "Clothes and gear for wet weather", (await api("/products")).products);
})();
