//! The same measurement, several times.

#[derive(Default)]
pub struct Runs(Vec<f64>);

impl Runs {
    pub fn add(&mut self, value: f64) {
        self.0.push(value);
        self.0.sort_by(f64::total_cmp);
    }

    pub fn median(&self) -> f64 {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0
    }

    /// The median, then the least and the most.
    pub fn show(&self, decimals: usize) -> String {
        let (median, least, most) = (self.median(), self.0[0], self.0[self.0.len() - 1]);
        format!("{median:.decimals$} ({least:.decimals$} to {most:.decimals$})")
    }

    /// The median, then the quartiles: of many short runs, some are always disturbed.
    pub fn show_quartiles(&self, decimals: usize) -> String {
        let quarter = self.0.len() / 4;
        Self(self.0[quarter..self.0.len() - quarter].to_vec()).show(decimals)
    }

    /// The mean, and twice its standard error.
    pub fn show_mean(&self, decimals: usize) -> String {
        let count = self.0.len() as f64;
        let mean = self.0.iter().sum::<f64>() / count;
        let variance = self
            .0
            .iter()
            .map(|value| (value - mean).powi(2))
            .sum::<f64>()
            / (count - 1.0);
        format!(
            "{mean:.decimals$} ± {:.decimals$}",
            2.0 * (variance / count).sqrt()
        )
    }
}
