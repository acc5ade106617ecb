//! Collects the samples of one Prometheus scrape, and encodes them as text.

use prometheus::core::Collector;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{Histogram, TextEncoder};
use std::collections::BTreeMap;

/// Names and values. A label with an empty value is left out.
type Labels<'a> = &'a [(&'a str, &'a str)];

pub struct Scrape {
    families: BTreeMap<String, MetricFamily>,
    /// The tenant that the next samples belong to.
    pub tenant: String,
    /// Without a manifest, the `oxphp_` metrics get no `tenant` label, for compatibility with OxPHP.
    has_manifest: bool,
}

impl Scrape {
    pub fn new(has_manifest: bool) -> Self {
        Self { families: BTreeMap::new(), tenant: String::new(), has_manifest }
    }

    pub fn counter(&mut self, name: &str, help: &str, labels: Labels, value: f64) {
        let mut metric = Metric::default();
        let mut counter = Counter::default();
        counter.set_value(value);
        metric.set_counter(counter);
        self.add(name, help, MetricType::COUNTER, labels, metric);
    }

    pub fn gauge(&mut self, name: &str, help: &str, labels: Labels, value: f64) {
        let mut metric = Metric::default();
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
        self.add(name, help, MetricType::GAUGE, labels, metric);
    }

    pub fn histogram(&mut self, histogram: &Histogram, labels: Labels) {
        for mut family in histogram.collect() {
            for metric in family.take_metric() {
                self.add(family.name(), family.help(), MetricType::HISTOGRAM, labels, metric);
            }
        }
    }

    fn add(&mut self, name: &str, help: &str, kind: MetricType, labels: Labels, mut metric: Metric) {
        let tenant = (self.has_manifest || name.starts_with("kraal_")).then_some(("tenant", self.tenant.as_str()));
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).to_owned());
            pair.set_value((*value).to_owned());
            pair
        };
        metric.set_label(tenant.iter().chain(labels).filter(|(_, value)| !value.is_empty()).map(pair).collect());
        let family = self.families.entry(name.to_owned()).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(name.to_owned());
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family
        });
        family.mut_metric().push(metric);
    }

    pub fn into_text(self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&Vec::from_iter(self.families.into_values()))
    }
}
