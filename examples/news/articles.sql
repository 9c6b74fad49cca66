select
    id,
    link,
    title,
    strip_html(summary) as summary,
    published,
    categorize(title, [
        'business = companies, factories, shares and sales',
        'sport = races, matches and athletes',
        'politics = governments, elections and laws'
    ]) as subject,
    sentiment(title) as mood
from src
