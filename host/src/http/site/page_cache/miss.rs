//! Takes an authorized request for a script through the cache, and stores what the script answers.

use super::add_status;
use super::fills::{Lead, MAX_WAIT, PageId, Turn};
use super::hit::Served;
use super::invalidation::changed_by;
use super::key::{self, Key};
use super::page::{Draft, Freshness, Page};
use super::policy::{self, Reason, Terms};
use super::store::Ticket;
use crate::config::PageCacheMode;
use crate::exchange::{Body, Failed, Lifetime};
use crate::http::Response;
use crate::http::request::body::Upload;
use crate::http::request::context::RequestContext;
use crate::http::site::compression::Accepted;
use crate::http::site::htaccess::{Effects, Grounds, Maker};
use crate::http::site::layout::Folders;
use crate::http::site::php::{self, Call};
use crate::http::site::routing::Script;
use crate::http::site::state::Site;
use crate::telemetry::{Counter, enter_request, with_request_scope};
use hyper::header::{self, HeaderName};
use hyper::{Method, StatusCode};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

/// How many fills one request waits for. The first may show that the page varies, or be overtaken by a purge.
const MAX_WAITS: usize = 2;

/// What a script whose page may be stored does not get. An ignored cookie could otherwise end up in everyone's page.
static WITHOUT_COOKIES: [HeaderName; 1] = [header::COOKIE];

/// The same for a page that is known to be cacheable, of which the cache needs the body and not a 304.
static WITHOUT_CONDITIONS: [HeaderName; 3] = [header::COOKIE, header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE];

/// An authorized request for a script.
pub struct ScriptRun {
    pub script: Script,
    /// The query string, if a rewrite has replaced it.
    pub query: Option<Vec<u8>>,
    pub user: Option<String>,
    pub effects: Option<Arc<Effects>>,
    pub folders: Folders,
    pub grounds: Grounds,
}

impl ScriptRun {
    fn call<'a>(&'a self, request: &'a RequestContext, withheld: &'a [HeaderName]) -> Call<'a> {
        let query = self.query.as_deref().or(request.head.uri.query().map(str::as_bytes)).unwrap_or_default();
        Call { script: &self.script, query, user: self.user.as_deref(), effects: self.effects.as_deref(), withheld }
    }
}

/// All that selects a page, apart from the headers that the page itself names in `Vary`.
struct Selector {
    key: Key,
    route: Vec<u8>,
}

/// What the store has for a request.
struct Found {
    page: Option<Arc<Page>>,
    /// Whether it has a page that differs from the one wanted only by its age or by `Vary`.
    is_known: bool,
    id: PageId,
}

impl Site {
    /// Answers with the script's response, from the cache if it can.
    pub(in crate::http::site) async fn run_script(
        self: &Arc<Self>,
        request: &RequestContext,
        upload: Upload,
        accepted: Accepted,
        run: ScriptRun,
    ) -> Result<Response, StatusCode> {
        if self.is_caching_pages() {
            // Boxed, so that it does not enlarge the future of every request.
            return Box::pin(self.run_through_cache(request, upload, accepted, run)).await;
        }
        let context = &self.tenant.context;
        let (purges, has_body) = (context.capabilities.page_caches.purges(), !upload.is_empty());
        let response = self.forward(request, upload, &run, &[]).await?;
        if context.config.web.page_cache == PageCacheMode::Off {
            return Ok(response);
        }
        self.invalidate(changed_by(request, &response)).await;
        if request.head.method != Method::GET || terms_of(&response).is_err() {
            return Ok(response);
        }
        let Ok(selector) = self.selector(request, has_body, &run) else { return Ok(response) };
        // The store is opened first, so that a purge either is counted here or changes the ticket.
        let ticket = self.page_store().ticket(&selector.key);
        let ticket = (context.capabilities.page_caches.purges() == purges).then_some(ticket);
        let outcome = self.store_page(request, &run, &selector, &response, ticket);
        Ok(Box::pin(self.answer_miss(request, accepted, response, outcome)).await)
    }

    fn forward<'a>(
        &'a self,
        request: &'a RequestContext,
        upload: Upload,
        run: &'a ScriptRun,
        withheld: &'a [HeaderName],
    ) -> impl Future<Output = Result<Response, StatusCode>> {
        php::run(&self.tenant, &self.disk_threads, request, upload, run.call(request, withheld), &run.folders)
    }

    fn selector(&self, request: &RequestContext, has_body: bool, run: &ScriptRun) -> Result<Selector, Reason> {
        let (head, effects) = (&request.head, run.effects.as_deref());
        for headers in [Some(&head.headers), effects.and_then(Effects::request_headers)].into_iter().flatten() {
            self.admit_to_page_cache(&head.method, headers)?;
        }
        if has_body {
            return Err("body");
        } else if request.wants_profile.is_some() {
            return Err("profile");
        } else if run.script.denied.is_some() || effects.and_then(Effects::error).is_some() {
            return Err("error-page");
        }
        let route = key::route(&run.call(request, &[]), &head.headers);
        Ok(Selector { key: Key::of(request, self.config().web.page_cache), route })
    }

    fn find_page(&self, request: &RequestContext, Selector { key, route }: &Selector) -> Found {
        let (store, headers) = (self.page_store(), &request.head.headers);
        let is_kin = |page: &Page| *page.route == **route && *page.details == *key.details();
        let page =
            store.find_map(key, |page| (is_kin(page) && page.is_selected_by(key, headers)).then(|| page.clone()));
        let kin = page.clone().or_else(|| store.find_map(key, |page| is_kin(page).then(|| page.clone())));
        let mut id = DefaultHasher::new();
        (key, route).hash(&mut id);
        for (name, _) in kin.iter().flat_map(|kin| &kin.varied) {
            key::varied_value(headers, name).hash(&mut id);
        }
        Found { page, is_known: kin.is_some(), id: id.finish() }
    }

    async fn run_through_cache(
        self: &Arc<Self>,
        request: &RequestContext,
        upload: Upload,
        accepted: Accepted,
        run: ScriptRun,
    ) -> Result<Response, StatusCode> {
        let selector = match self.selector(request, !upload.is_empty(), &run) {
            Ok(selector) => selector,
            Err(reason) => return self.bypass(request, upload, &run, reason).await,
        };
        let (head, fills) = (&request.head, &self.page_store().fills);
        let is_conditional = WITHOUT_CONDITIONS[1..].iter().any(|name| head.headers.contains_key(name));
        let patience = tokio::time::Instant::now() + MAX_WAIT;
        let (mut lead, mut waits) = (None, 0);
        // A new leader looks once more, since the previous one may have only just stored the page.
        let found = loop {
            let (found, now) = (self.find_page(request, &selector), Instant::now());
            if let Some(page) = &found.page
                && let freshness @ (Freshness::Fresh | Freshness::Stale) = page.freshness(now)
            {
                drop(lead);
                let mut served = if waits > 0 { Served::Collapsed } else { Served::Fresh };
                if freshness == Freshness::Fresh {
                    self.clear_for(page, request, &run.grounds, run.effects.as_ref());
                } else {
                    served = Served::Stale;
                    if let Some(lead) = fills.try_lead(found.id) {
                        self.renew(request, run, selector, page.clone(), lead);
                    }
                }
                return Ok(self.send_page(page, request, accepted, now, served).await);
            } else if lead.is_some() {
                break found;
            }
            match fills.join(found.id, head.method == Method::GET && (found.is_known || !is_conditional)) {
                Turn::Lead(own) => lead = Some(own),
                // A script that requests its own site may be the one that it would wait for.
                Turn::Wait(mut end, deadline) if waits < MAX_WAITS && request.connection.caller.is_none() => {
                    waits += 1;
                    if tokio::time::timeout_at(deadline.min(patience), end.changed()).await.is_err() {
                        break found;
                    }
                }
                Turn::Wait(..) | Turn::Pass => break found,
            }
        };

        let is_get = head.method == Method::GET;
        let withheld = if is_get && found.is_known { &WITHOUT_CONDITIONS[..] } else { &WITHOUT_COOKIES };
        let ticket = self.page_store().ticket(&selector.key);
        let reply = self.forward(request, upload, &run, withheld).await;
        let outcome = match &reply {
            Ok(response) if is_get => self.store_page(request, &run, &selector, response, Some(ticket)),
            _ => Err("method"),
        };
        // Neither a HEAD nor a 304 shows whether the page is cacheable.
        if is_get && !reply.as_ref().is_ok_and(|response| response.status() == StatusCode::NOT_MODIFIED) {
            fills.note(found.id, matches!(outcome, Ok(_) | Err(PURGED)));
        }
        drop(lead);
        Ok(self.answer_miss(request, accepted, reply?, outcome).await)
    }

    async fn bypass(
        &self,
        request: &RequestContext,
        upload: Upload,
        run: &ScriptRun,
        reason: Reason,
    ) -> Result<Response, StatusCode> {
        self.tenant.context.account.add(Counter::PageCache, "bypass", 1);
        let mut response = self.forward(request, upload, run, &[]).await?;
        self.invalidate(changed_by(request, &response)).await;
        match reason {
            "method" => add_status(&mut response, format_args!("fwd=method")),
            _ => add_status(&mut response, format_args!("fwd=bypass; detail={reason}")),
        }
        Ok(response)
    }

    async fn answer_miss(
        &self,
        request: &RequestContext,
        accepted: Accepted,
        mut response: Response,
        outcome: Result<Arc<Page>, Reason>,
    ) -> Response {
        match outcome {
            Ok(page) => {
                drop(response);
                self.send_page(&page, request, accepted, Instant::now(), Served::Stored).await
            }
            Err(reason) => {
                self.tenant.context.account.add(Counter::PageCache, "miss", 1);
                add_status(&mut response, format_args!("fwd=miss; detail={reason}"));
                response
            }
        }
    }

    /// Runs the script again in the background, for a page that is being served stale. If the script fails, the page
    /// stays until it expires. Any other answer replaces or removes it.
    fn renew(
        self: &Arc<Self>,
        request: &RequestContext,
        run: ScriptRun,
        selector: Selector,
        stale: Arc<Page>,
        lead: Lead,
    ) {
        let site = self.clone();
        let mut request = RequestContext { trace: None, ..request.clone() };
        request.head.method = Method::GET;
        tokio::spawn(with_request_scope(async move {
            let _lead = lead;
            enter_request(Some(&request.id));
            let ticket = site.page_store().ticket(&selector.key);
            let Ok(response) = site.forward(&request, Upload::none(), &run, &WITHOUT_CONDITIONS).await else { return };
            let is_stored = site.store_page(&request, &run, &selector, &response, Some(ticket)).is_ok();
            if !is_stored && !response.status().is_server_error() {
                site.page_store().forget(&selector.key, &stale);
            }
        }));
    }

    /// `ticket` is `None` if a purge is known to have overtaken the response.
    fn store_page(
        &self,
        request: &RequestContext,
        run: &ScriptRun,
        Selector { key, route }: &Selector,
        response: &Response,
        ticket: Option<Ticket>,
    ) -> Result<Arc<Page>, Reason> {
        let terms = terms_of(response)?;
        let Body::Whole(body) = response.body() else { return Err("streamed") };
        let (status, headers, sent) = (response.status(), response.headers(), &request.head.headers);
        let mut names = Vec::new();
        policy::add_varied(headers, &mut names)?;
        // What `.htaccess` makes of the response can forbid storing it, or make it vary, but cannot allow it.
        if let Some(effects) = &run.effects {
            let mut edited = Response::default();
            (*edited.status_mut(), *edited.headers_mut()) = (status, headers.clone());
            effects.apply(&mut edited, Maker::Script, request).map_err(|_| "htaccess")?;
            policy::check_prohibitions(edited.headers())?;
            policy::add_varied(edited.headers(), &mut names)?;
        }
        let with_value = |name| (key::varied_value(sent, &name).map(Vec::from), name);
        let varied = names.into_iter().map(with_value).map(|(value, name)| (name, value)).collect();
        let draft = Draft { key, route, varied, status, headers, body, terms };
        let store = self.page_store();
        let charge = store.make_room(draft.bytes()).ok_or("memory")?;
        let page = Arc::new(draft.into_page(charge));
        if ticket.is_some_and(|ticket| store.insert(key, sent, page.clone(), ticket)) { Ok(page) } else { Err(PURGED) }
    }
}

/// The one reason for not storing a page that says nothing against the next try.
const PURGED: Reason = "purged";

fn terms_of(response: &Response) -> Result<Terms, Reason> {
    let granted = response.extensions().get::<Lifetime>().copied();
    let terms = policy::judge(response.status(), response.headers(), granted, SystemTime::now)?;
    if response.extensions().get::<Failed>().is_some() { Err("failed") } else { Ok(terms) }
}
